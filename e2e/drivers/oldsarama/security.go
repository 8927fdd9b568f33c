package main

import (
	"crypto/tls"
	"crypto/x509"
	"os"

	"github.com/Shopify/sarama"
	"github.com/xdg-go/scram"
)

type tlsFiles struct{ CA, Cert, Key string }

type login struct{ Mechanism, User, Password string }

var scramHashes = map[string]scram.HashGeneratorFcn{"SCRAM-SHA-256": scram.SHA256, "SCRAM-SHA-512": scram.SHA512}

func (c config) secure(settings *sarama.Config) (err error) {
	if c.Login != nil {
		sasl := &settings.Net.SASL
		sasl.Enable, sasl.Mechanism = true, sarama.SASLMechanism(c.Login.Mechanism)
		sasl.User, sasl.Password = c.Login.User, c.Login.Password
		sasl.SCRAMClientGeneratorFunc = func() sarama.SCRAMClient { return &scramClient{hash: scramHashes[c.Login.Mechanism]} }
	}
	if c.TLS != nil {
		settings.Net.TLS.Enable = true
		settings.Net.TLS.Config, err = c.TLS.load()
	}
	return err
}

func (f tlsFiles) load() (*tls.Config, error) {
	ca, err := os.ReadFile(f.CA)
	if err != nil {
		return nil, err
	}
	config := &tls.Config{RootCAs: x509.NewCertPool()}
	config.RootCAs.AppendCertsFromPEM(ca)
	if f.Cert == "" {
		return config, nil
	}
	own, err := tls.LoadX509KeyPair(f.Cert, f.Key)
	config.Certificates = []tls.Certificate{own}
	return config, err
}

// scramClient is the adapter that sarama leaves to its users.
type scramClient struct {
	*scram.ClientConversation
	hash scram.HashGeneratorFcn
}

func (s *scramClient) Begin(user, password, authzID string) error {
	client, err := s.hash.NewClient(user, password, authzID)
	if err != nil {
		return err
	}
	s.ClientConversation = client.NewConversation()
	return nil
}
