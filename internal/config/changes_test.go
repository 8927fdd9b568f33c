package config

import (
	"strings"
	"testing"
)

func TestAReloadAppliesOrNamesEveryKey(t *testing.T) {
	running, next := mustParse(t, minimal), mustParse(t, everyKey)
	inForce, needRestart := running.Reloaded(next)

	want := mustParse(t, minimal)
	want.Proxy.Rules, want.Proxy.RequiredOnly, want.Proxy.AlwaysTranslate = next.Proxy.Rules, true, true
	want.Log, want.Warnings, want.Zones = next.Log, next.Warnings, next.Zones
	expectEqual(t, inForce, want)
	expectEqual(t, running, mustParse(t, minimal))
	expectEqual(t, needRestart, strings.Fields(`upstream.bootstrap upstream.cluster_id listen.address
		routing.advertised_host routing.advertised_port routing.first_port routing.first_node_id routing.node_ports admin.address admin.pprof
		limits.memory limits.max_frame_bytes limits.max_batch_bytes limits.max_decompressed_bytes limits.max_connections
		limits.stall_timeout limits.codec_cores metrics.max_topics metrics.max_clients metrics.estimate shutdown.delay shutdown.drain`))
}

func TestSecurityReloadsWholeOrNotAtAll(t *testing.T) {
	for _, tc := range []struct {
		running, needRestart string
		edits                []string
	}{
		{withLogin, "", []string{".pem", ".crt", ".key", ".p8", ": password", ": other", ": kafka", ": other"}},
		{withIdentities, "", []string{"billing", "search"}},
		{withLogin, "upstream.sasl.username listen.tls.key_file", []string{"app", "other", "own.key", "new.key"}},
		{withLogin, "upstream.tls.ca_file upstream.sasl.mechanism", []string{"512", "256", "ca.pem", "new.pem"}},
		{withLogin, "listen.address listen.tls.client_ca_file", []string{", client_ca_file: clients.pem}", "}\n  address: 127.0.0.1:1"}},
		{withLogin, "listen.tls.client_ca_file", []string{", client_ca_file: clients.pem}", "}"}},
		{withLogin, "upstream.bootstrap upstream.sasl.password_file", []string{"[a:1", "[c:1", ": password", ": other"}},
		{withLogin, "upstream.tls.enabled", []string{"true, ca_file", "false, ca_file"}},
	} {
		running, next := mustParse(t, tc.running), mustParse(t, strings.NewReplacer(tc.edits...).Replace(tc.running))
		inForce, needRestart := running.Reloaded(next)
		expectEqual(t, strings.Join(needRestart, " "), tc.needRestart)
		want := next
		if tc.needRestart != "" {
			want = running
		}
		expectEqual(t, inForce.Proxy.Security, want.Proxy.Security)
		expectEqual(t, running, mustParse(t, tc.running))
	}
}
