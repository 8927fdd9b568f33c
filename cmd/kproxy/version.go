package main

import (
	"flag"
	"fmt"
	"runtime"
	"runtime/debug"
)

// version is stamped by -ldflags "-X main.version=1.2.3".
var version string

func versionCommand() subcommand {
	return subcommand{
		name: "version", aliases: []string{"--version", "-version"},
		brief: "print the version", summary: "Usage: kproxy version",
		examples: []example{{"Print the version, the Go release and the platform.", "version"}},
		define: func(*flag.FlagSet) validator {
			return func([]string) (action, error) { return printVersion, nil }
		},
	}
}

func printVersion() error {
	fmt.Printf("kproxy %s (%s, %s/%s)\n", buildVersion(), runtime.Version(), runtime.GOOS, runtime.GOARCH)
	return nil
}

// buildVersion falls back on the version that Go derives from the repository.
func buildVersion() string {
	if version != "" {
		return version
	}
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" && info.Main.Version != "(devel)" {
		return info.Main.Version
	}
	return "devel"
}
