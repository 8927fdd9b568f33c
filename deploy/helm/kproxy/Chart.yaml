apiVersion: v2
name: kproxy
description: A Kafka proxy that recompresses and converts record batches, in front of a cluster
type: application
version: 0.1.0
keywords: [kafka, proxy, compression]
