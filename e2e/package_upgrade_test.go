//go:build e2e

package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"kproxy/e2e/internal/suite"
	"kproxy/e2e/internal/tools"
)

// fakeSystemctl records its calls. The service is always active, and a reload fails once /refuse exists.
// It has a status once /status does, and a signal gives it another main process.
const fakeSystemctl = `#!/bin/sh
case $* in
show*StatusText*) [ ! -e /status ] || echo Serving; exit ;;
show*MainPID*) [ -e /signalled ] && echo 2 || echo 1; exit ;;
kill*) : >/signalled ;;
esac
echo "$*" >>/calls
[ "$1" != reload ] || [ ! -e /refuse ]
`

// A packageManager runs in a private root, into which it also confines the package's scripts.
type packageManager struct {
	tool, extension string
	options         func(root string) []string
	install, remove []string
	// downgrade and reinstall are what install needs besides for an older version, and for the same.
	downgrade, reinstall []string
	// kept is where the operator's file is after a removal.
	kept string
}

var packageManagers = []packageManager{{
	tool: "dpkg", extension: "deb",
	options: func(root string) []string {
		// --force-confold is the default answer to dpkg's question, and --force-bad-path excuses a PATH without sbin.
		return []string{"--root=" + root, "--log=" + root + "/dpkg.log", "--force-confold", "--force-bad-path"}
	},
	install: []string{"--install"}, remove: []string{"--remove", "kproxy"},
	kept: "etc/kproxy/kproxy.yaml",
}, {
	tool: "rpm", extension: "rpm",
	options: func(root string) []string {
		return []string{"--root=" + root, "--dbpath=/var/lib/rpm", "--nodeps", "--noplugins"}
	},
	install: []string{"--upgrade"}, downgrade: []string{"--oldpackage"}, reinstall: []string{"--replacepkgs"}, remove: []string{"--erase", "kproxy"},
	kept: "etc/kproxy/kproxy.yaml.rpmsave",
}}

func TestPackageUpgradeKeepsTheConfig(t *testing.T) {
	t.Parallel()
	for _, manager := range packageManagers {
		t.Run(manager.tool, func(t *testing.T) {
			t.Parallel()
			tools.Require(t, manager.tool)
			root := privateRoot(t)
			config := filepath.Join(root, "etc/kproxy/kproxy.yaml")
			install := func(r release, options ...string) (calls string) {
				calls = manager.run(t, root, slices.Concat(manager.install, options, []string{r.file(t, manager.extension)}))
				wantText(t, "version", stdoutOf(t, root, filepath.Join(root, "usr/bin/kproxy"), "version"), "kproxy "+r.version+" ")
				return calls
			}

			wantEqual(t, "systemctl in a first install", install(firstRelease(t)), "daemon-reload\n")
			wantEqual(t, "the first configuration", textOf(t, config), textOf(t, shippedConfig))
			wantText(t, "users", textOf(t, root, "etc/passwd"), "\nkproxy:")
			wantText(t, "groups", textOf(t, root, "etc/group"), "\nkproxy:")

			const edited = "upstream: {bootstrap: kafka.invalid:9092}\n"
			const untilTheCheck = "daemon-reload\nis-active --quiet kproxy.service\nreload kproxy.service\n"
			putText(t, config, edited)
			wantEqual(t, "systemctl in an upgrade", install(nextRelease(t)), untilTheCheck+"try-restart kproxy.service\n")
			wantEqual(t, "the configuration after an upgrade", textOf(t, config), edited)

			putText(t, filepath.Join(root, "status"), "")
			const handover = untilTheCheck + "kill --kill-who=main --signal=USR2 kproxy.service\n"
			wantEqual(t, "systemctl when the running version can hand over", install(nextRelease(t), manager.reinstall...), handover)

			putText(t, filepath.Join(root, "refuse"), "")
			wantEqual(t, "systemctl when the check fails", install(firstRelease(t), manager.downgrade...), untilTheCheck)
			wantEqual(t, "the configuration after a downgrade", textOf(t, config), edited)

			wantEqual(t, "systemctl in a removal", manager.run(t, root, manager.remove), "disable --now kproxy.service\ndaemon-reload\n")
			wantEqual(t, "the configuration after a removal", textOf(t, root, manager.kept), edited)
		})
	}
}

// run returns the calls that the package's scripts made to systemctl.
func (m packageManager) run(t *testing.T, root string, args []string) string {
	t.Helper()
	putText(t, filepath.Join(root, "calls"), "")
	command := slices.Concat([]string{m.tool}, m.options(root), args)
	if os.Geteuid() != 0 {
		if exec.Command("unshare", "--map-root-user", "true").Run() != nil {
			suite.Missing(t, "root, or unshare with user namespaces,")
		}
		command = append([]string{"unshare", "--map-root-user"}, command...)
	}
	stdoutOf(t, root, command[0], command[1:]...)
	return textOf(t, root, "calls")
}

// privateRoot is the least that looks, to the package's scripts, like a machine that runs systemd.
func privateRoot(t *testing.T) string {
	t.Helper()
	tools.Require(t, "ldd", "systemd-sysusers")
	root := t.TempDir()
	for path, content := range map[string]string{
		"usr/bin/systemctl":          fakeSystemctl,
		"etc/passwd":                 "root:x:0:0::/:/bin/sh\n",
		"etc/group":                  "root:x:0:\n",
		"dev/null":                   "",
		"run/systemd/system/.keep":   "",
		"var/lib/dpkg/status":        "",
		"var/lib/dpkg/updates/.keep": "",
	} {
		putText(t, filepath.Join(root, path), content)
	}
	for _, place := range []string{"bin/sh", "usr/bin/systemd-sysusers"} {
		program, err := exec.LookPath(filepath.Base(place))
		if err != nil {
			t.Fatal(err)
		}
		putText(t, filepath.Join(root, place), textOf(t, program))
		for _, library := range regexp.MustCompile(`\s/\S+`).FindAllString(stdoutOf(t, root, "ldd", program), -1) {
			library = strings.TrimSpace(library)
			putText(t, filepath.Join(root, library), textOf(t, library))
		}
	}
	return root
}
