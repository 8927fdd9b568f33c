//go:build e2e

package e2e

import (
	"encoding/base64"
	"encoding/hex"
	"fmt"
	"io"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"kproxy/e2e/internal/batch"
	"kproxy/e2e/internal/client"
	"kproxy/e2e/internal/kafka"
	"kproxy/e2e/internal/kproxy"
	"kproxy/e2e/internal/suite"
)

const debugLog = "log: {level: debug}\n"

var passwordMechanisms = []kafka.Mechanism{kafka.Plain, kafka.Scram256, kafka.Scram512}

// wantNoSecrets checks the log and the admin pages for the password, the text
// of sample records, any unsecured JWT and the tokens, however Go prints bytes.
func wantNoSecrets(t *testing.T, proxy *kproxy.Proxy, tokens ...[]byte) {
	t.Helper()
	secrets := []string{kafka.Password, "is fine; sensor", "eyJhbGciOi"}
	for _, token := range tokens {
		for field := range strings.SplitSeq(string(token), ",") { // SCRAM has several.
			if len(field) > 16 {
				secrets = append(secrets, field[2:])
			}
		}
		if len(token) > 0 {
			secrets = append(secrets, base64.StdEncoding.EncodeToString(token))
		}
	}
	places := map[string]string{"the log": proxy.Log()}
	for _, path := range []string{"/", "/metrics", "/clients"} {
		page, err := proxy.Get(path)
		if err != nil && path != "/" { // There need be no front page.
			t.Fatal(err)
		}
		places[path] = page
	}
	for place, text := range places {
		for _, secret := range secrets {
			for _, form := range []string{secret, hex.EncodeToString([]byte(secret)), strings.Trim(fmt.Sprint([]byte(secret)), "[]")} {
				if strings.Contains(text, form) {
					t.Errorf("%s holds %q", place, secret)
				}
			}
		}
	}
}

// wantPrompt fails if what began at start may have waited for a client's or kproxy's timeout.
func wantPrompt(t *testing.T, start time.Time) {
	t.Helper()
	if took := time.Since(start); took > suite.Patience/3 {
		t.Errorf("the refusal took %v", took)
	}
}

func TestLoginsPassThroughAndRewritingGoesOn(t *testing.T) {
	t.Parallel()
	scram := []kafka.Mechanism{kafka.Scram256, kafka.Scram512}
	all := []kafka.Mechanism{kafka.Plain, kafka.Scram256, kafka.Scram512, kafka.OAuth}
	for _, test := range []struct {
		client.Client
		handshake  int
		mechanisms []kafka.Mechanism
	}{
		{client.Java, 1, all},
		{client.Librdkafka261, 1, all},
		{client.KafkaPython, 0, passwordMechanisms},
		{client.KafkaPythonAs010, 0, []kafka.Mechanism{kafka.Plain, kafka.OAuth}},
		{client.KafkaPython2As010, 0, scram},
		{client.Sarama138As010, 0, passwordMechanisms},
	} {
		t.Run(test.Name, func(t *testing.T) {
			t.Parallel()
			cluster := oneBroker(t)
			ca, own := frontCA(t)
			yaml := recompressBothWays + debugLog + listenTLS(own, "") + upstream(upstreamTLS(cluster.CA))
			proxy := kproxy.Start(t, cluster.Broker(1).At(kafka.SASLOverTLS), yaml)
			for _, mechanism := range test.mechanisms {
				t.Run(string(mechanism), func(t *testing.T) {
					config := client.Config{TLS: client.Trusting(ca, nil), Login: client.AdminLogin(mechanism)}
					wantRecompressed(t, test.Client, proxy, cluster.NewPartition(t), config)
				})
			}
			proxy.AwaitAtLeast(t, fmt.Sprint("kproxy_requests_total api=SASLHandshake version=", test.handshake), 2*len(test.mechanisms))
			wantNoSecrets(t, proxy)
		})
	}
}

func TestParsingResumesAfterTheLastTokenAndNoTokenIsShown(t *testing.T) {
	t.Parallel()
	cluster := oneBroker(t)
	proxy, p := kproxy.Start(t, cluster.Broker(1).SASLAddr, recompressBothWays+debugLog), cluster.NewPartition(t)
	var secrets [][]byte
	for handshake, refusal := range []error{io.EOF, kerr.SaslAuthenticationFailed} { // After v0, a broker can only hang up.
		for _, mechanism := range passwordMechanisms {
			t.Run(fmt.Sprintf("%s after SaslHandshake v%d", mechanism, handshake), func(t *testing.T) {
				conn := kafka.Dial(t, proxy.Addr)
				tokens, err := conn.TryLogin(int16(handshake), mechanism, kafka.Admin, kafka.Password)
				wantEqual(t, "error", err, nil)
				wantRawRecompressed(t, conn, p)

				defer wantPrompt(t, time.Now())
				conn = kafka.Dial(t, proxy.Addr)
				wrong, err := conn.TryLogin(int16(handshake), mechanism, kafka.Admin, "a mistyped password")
				wantEqual(t, "error for a wrong password", err, refusal)
				conn.AwaitClose()
				secrets = append(append(secrets, tokens...), wrong...)
			})
		}
	}
	wantNoSecrets(t, proxy, secrets...)
}

func TestClientsLearnPromptlyOfAWrongPassword(t *testing.T) {
	t.Parallel()
	refusals := map[string]string{
		client.Java.Name:           "SaslAuthenticationException",
		client.Librdkafka261.Name:  "Authentication failed",
		client.Sarama138As010.Name: "EOF",
	}
	forEach(t, []client.Client{client.Java, client.Librdkafka261, client.Sarama138As010}, func(t *testing.T, c client.Client) {
		cluster := oneBroker(t)
		proxy, p := kproxy.Start(t, cluster.Broker(1).SASLAddr, recompressBothWays), cluster.NewPartition(t)
		// This also starts the driver, whose time must not count.
		wantRecompressed(t, c, proxy, p, client.Config{Login: client.AdminLogin(kafka.Plain)})
		for _, mechanism := range []kafka.Mechanism{kafka.Plain, kafka.Scram512} {
			login, start := &client.Login{Mechanism: mechanism, User: kafka.Admin, Password: "wrong"}, time.Now()
			err := c.TryProduce(t, client.Config{Bootstrap: proxy.Addr, Topic: p.Topic, Login: login}, sampleFor(c, 1))
			wantErrorAbout(t, string(mechanism), err, refusals[c.Name])
			wantPrompt(t, start)
		}
	})
}

// Before 2.6.1 it repeats its nonce, which Kafka 4 refuses. upstream.sasl is the way out.
func TestOldLibrdkafkaGetsTheBrokersRefusalOfItsSCRAM(t *testing.T) {
	t.Parallel()
	cluster := oneBroker(t)
	proxy, p := kproxy.Start(t, cluster.Broker(1).SASLAddr, recompressBothWays), cluster.NewPartition(t)
	wantRecompressed(t, client.Librdkafka, proxy, p, client.Config{Login: client.AdminLogin(kafka.Plain)})

	defer wantPrompt(t, time.Now())
	err := client.Librdkafka.TryProduce(t, client.Config{Bootstrap: proxy.Addr, Topic: p.Topic, Login: client.AdminLogin(kafka.Scram256)}, batch.Sample(1))
	wantErrorAbout(t, "produce", err, "invalid credentials with SASL mechanism SCRAM-SHA-256")
}
