//go:build e2e

package e2e

import (
	"encoding/json"
	"fmt"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"kproxy/e2e/internal/batch"
	"kproxy/e2e/internal/client"
	"kproxy/e2e/internal/kafka"
	"kproxy/e2e/internal/kproxy"
	"kproxy/e2e/internal/proc"
	"kproxy/e2e/internal/suite"
)

// passwordFile ends its content with a newline, as an editor does.
func passwordFile(t *testing.T, password string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "password")
	replaceFile(t, path, password+"\n")
	return path
}

// upstreamSASL is the YAML of the keys of upstream that make kproxy log in as Admin.
func upstreamSASL(mechanism kafka.Mechanism, passwordFile string) string {
	return fmt.Sprintf("shared_identity: true, sasl: {mechanism: %s, username: %s, password_file: %q}", mechanism, kafka.Admin, passwordFile)
}

func TestKproxyLogsInForClientsThatDoNot(t *testing.T) {
	t.Parallel()
	// Java 0.9 has neither SCRAM nor PLAIN, and sends no ApiVersions.
	forEach(t, []client.Client{client.Java, client.Librdkafka, client.Java09}, func(t *testing.T, c client.Client) {
		cluster := oneBroker(t)
		for _, mechanism := range passwordMechanisms {
			t.Run(string(mechanism), func(t *testing.T) {
				yaml := upstream(upstreamTLS(cluster.CA), upstreamSASL(mechanism, passwordFile(t, kafka.Password)))
				proxy := kproxy.Start(t, cluster.Broker(1).At(kafka.SASLOverTLS), recompressBothWays+debugLog+yaml)
				wantRecompressed(t, c, proxy, cluster.NewPartition(t), client.Config{})
				wantNoSecrets(t, proxy)
			})
		}
	})
}

func TestKproxysLoginReachesTheCoordinatorToo(t *testing.T) {
	t.Parallel()
	cluster := threeBrokers(t)
	p, group := cluster.NewPartition(t), cluster.NewGroup(t)
	proxy := kproxy.Start(t, cluster.Broker(1).SASLAddr, upstream(upstreamSASL(kafka.Scram256, passwordFile(t, kafka.Password))))
	kafka.Do[*kmsg.MetadataResponse](kafka.Dial(t, proxy.Addr), kafka.MetadataRequest(0, p.Topic))
	for _, b := range cluster.Brokers {
		conn, want := kafka.Dial(t, proxy.Broker(b.ID)), storedOffset{offset: int64(b.ID)}
		kafka.MustSucceed(t, "commit", commitOffset(conn, 0, group, p, want))
		wantEqual(t, "committed", fetchOffset(conn, 0, group, p), want)
	}
}

func TestWrongPasswordFileIsLoggedAndHealsWithNoRestart(t *testing.T) {
	t.Parallel()
	for _, mechanism := range []kafka.Mechanism{kafka.Plain, kafka.Scram512} {
		t.Run(string(mechanism), func(t *testing.T) {
			const wrong = "a mistyped password"
			cluster, file := oneBroker(t), passwordFile(t, wrong)
			proxy := kproxy.Start(t, cluster.Broker(1).SASLAddr, recompressBothWays+debugLog+upstream(upstreamSASL(mechanism, file)))
			wantNoService(t, proxy)
			proxy.AwaitLog(t, "SASL_AUTHENTICATION_FAILED", "upstream.sasl", "password_file")

			replaceFile(t, file, kafka.Password)
			conn := &kafka.Redialer{Addr: proxy.Addr}
			defer conn.Close()
			suite.WaitFor(t, func() error {
				_, err := kafka.Try[*kmsg.MetadataResponse](conn, kafka.MetadataRequest(9))
				return err
			})
			wantRecompressed(t, client.Franz, proxy, cluster.NewPartition(t), client.Config{})
			wantNoSecrets(t, proxy, []byte(wrong))
		})
	}
}

// Passed on, it would be a re-authentication, which a broker answers by hanging up.
func TestClientCannotLogInOverKproxysLogin(t *testing.T) {
	t.Parallel()
	cluster := oneBroker(t)
	proxy := kproxy.Start(t, cluster.Broker(1).At(kafka.BriefSASL), upstream(upstreamSASL(kafka.Plain, passwordFile(t, kafka.Password))))
	for handshake := range int16(2) {
		_, err := kafka.Dial(t, proxy.Addr).TryLogin(handshake, kafka.Plain, kafka.Admin, kafka.Password)
		wantEqual(t, fmt.Sprint("error of SaslHandshake v", handshake), err, error(kerr.IllegalSaslState))
	}
	token := &kmsg.SASLAuthenticateRequest{Version: 1, SASLAuthBytes: []byte("\x00admin\x00" + kafka.Password)}
	wantEqual(t, "error of a token", kafka.Do[*kmsg.SASLAuthenticateResponse](kafka.Dial(t, proxy.Addr), token).ErrorCode, kerr.IllegalSaslState.Code)

	config := client.Config{Bootstrap: proxy.Addr, Topic: cluster.NewPartition(t).Topic, Login: client.AdminLogin(kafka.Plain)}
	wantErrorAbout(t, "Java", client.Java.TryProduce(t, config, batch.Sample(1)), "IllegalSaslStateException")
}

func TestAnalyzeConnectsAsTheConfigurationSays(t *testing.T) {
	t.Parallel()
	cluster := oneBroker(t)
	p := cluster.NewPartition(t)
	records := fill(t, p, batch.None, batch.Gzip)
	config, password := filepath.Join(t.TempDir(), "kproxy.yaml"), passwordFile(t, kafka.Password)
	bootstrap := fmt.Sprintf("bootstrap: [%q]", cluster.Broker(1).At(kafka.SASLOverTLS))
	replaceFile(t, config, upstream(bootstrap, upstreamTLS(cluster.CA), upstreamSASL(kafka.Scram512, password)))
	analyze := func() (string, error) {
		return proc.Output(exec.Command(kproxy.Binary(t), "analyze", "--config", config, "--topic", p.Topic, "--json"))
	}

	var found analysis
	if out, err := analyze(); err != nil || json.Unmarshal([]byte(out), &found) != nil {
		t.Fatalf("want JSON, got %v:\n%s", err, out)
	}
	wantEqual(t, "records", found.Topics[0].Sample.Records, len(records))

	replaceFile(t, password, "wrong")
	_, err := analyze()
	wantErrorAbout(t, "with a wrong password", err, "SASL")
}
