package main

import (
	"flag"
	"fmt"
	"runtime"
	"runtime/debug"
)

// version is stamped by -ldflags "-X main.version=1.2.3".
var version string

func versionCommand(args []string) error {
	set := flag.NewFlagSet("version", flag.ContinueOnError)
	if err := parseFlags(set, "Usage: kproxy version", args); err != nil {
		return err
	}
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
