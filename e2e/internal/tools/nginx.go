package tools

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"kproxy/e2e/internal/proc"
	"kproxy/e2e/internal/suite"
)

// nginxPath is on the PATH of root alone.
const nginxPath = "/usr/sbin/nginx"

// nginxConfig makes nginx a Lua interpreter with sockets: one process, on the
// caller's standard streams, that listens nowhere and writes only below its prefix.
const nginxConfig = `
load_module /usr/lib/nginx/modules/ndk_http_module.so;
load_module /usr/lib/nginx/modules/ngx_http_lua_module.so;
daemon off;
master_process off;
pid pid;
error_log stderr;
events {}
http {
	access_log off;
	client_body_temp_path tmp;
	fastcgi_temp_path tmp;
	proxy_temp_path tmp;
	scgi_temp_path tmp;
	uwsgi_temp_path tmp;
	init_worker_by_lua_block { ngx.timer.at(0, function() %s end) }
}
`

// NginxLua returns a command that runs a script with one argument in Debian's
// nginx. The Lua modules that it needs must be installed on the system.
func NginxLua(t testing.TB, modules []string, script string, arg int) *exec.Cmd {
	t.Helper()
	Require(t, nginxPath)
	var probe strings.Builder
	for _, module := range modules {
		fmt.Fprintf(&probe, "if not pcall(require, %q) then os.exit(1) end ", module)
	}
	if _, err := proc.Output(nginx(t, probe.String()+"os.exit(0)")); err != nil {
		suite.Missing(t, "nginx with Lua and its modules "+strings.Join(modules, ", "))
	}
	return nginx(t, fmt.Sprintf("assert(loadfile(%q))(%d)", script, arg))
}

func nginx(t testing.TB, lua string) *exec.Cmd {
	t.Helper()
	dir := t.TempDir()
	config := filepath.Join(dir, "nginx.conf")
	if err := os.WriteFile(config, fmt.Appendf(nil, nginxConfig, lua), 0o600); err != nil {
		t.Fatal(err)
	}
	return exec.Command(nginxPath, "-p", dir, "-c", config)
}
