package proxy

import "time"

func init() { brokerPatience = 2 * time.Second }
