package main

import (
	"embed"
	"flag"
	"fmt"
	"os"
)

// The scripts know no command or flag: they ask the binary, through completeRequest.
//
//go:embed completions
var completionScripts embed.FS

const completionSummary = `Usage: kproxy completion bash|zsh|fish

Prints a script with which that shell completes kproxy's commands, flags and
values. The deb and rpm packages install all three.`

func completionCommand() subcommand {
	return subcommand{
		name: "completion", brief: "print a shell's completion script", summary: completionSummary,
		examples: []example{
			{"Install it for bash, with bash-completion.", "completion bash > ~/.local/share/bash-completion/completions/kproxy"},
			{"For zsh, the folder must be in $fpath.", "completion zsh > ~/.zfunc/_kproxy"},
			{"For fish.", "completion fish > ~/.config/fish/completions/kproxy.fish"},
		},
		operands: &completion{candidates: plain("bash", "zsh", "fish")},
		define: func(set *flag.FlagSet) validator {
			return func(shells []string) (action, error) {
				if len(shells) != 1 {
					return nil, misuse(set, "give one shell: bash, zsh or fish")
				}
				script, err := completionScripts.ReadFile("completions/kproxy." + shells[0])
				if err != nil {
					return nil, misuse(set, fmt.Sprintf("%q is not bash, zsh or fish", shells[0]))
				}
				return func() error {
					_, err := os.Stdout.Write(script)
					return err
				}, nil
			}
		},
	}
}
