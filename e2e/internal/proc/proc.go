// Package proc runs child processes that cannot outlive the tests.
package proc

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"

	"kproxy/e2e/internal/suite"
)

// shownLines is how much of a process's log a failed test prints.
const shownLines = 40

// Process is a child that runs until its test ends.
type Process struct {
	name    string
	cmd     *exec.Cmd
	logPath string
	exited  chan struct{}
}

// Start starts cmd and kills it when the test ends. Its stderr and stdout,
// unless they are taken, go to a log whose end is shown if the test fails.
func Start(t testing.TB, name string, cmd *exec.Cmd) *Process {
	t.Helper()
	p := &Process{name: name, cmd: cmd, logPath: filepath.Join(t.TempDir(), "log"), exited: make(chan struct{})}
	log, err := os.Create(p.logPath)
	if err != nil {
		t.Fatal(err)
	}
	defer log.Close()
	if cmd.Stderr == nil {
		cmd.Stderr = log
	}
	if cmd.Stdout == nil {
		cmd.Stdout = log
	}

	started := make(chan error)
	go func() {
		defer close(p.exited)
		defer dieWithParent(cmd)()
		err := cmd.Start()
		started <- err
		if err == nil {
			_ = cmd.Wait() // Exited reports the status.
		}
	}()
	if err := <-started; err != nil {
		t.Fatalf("start %s: %v", name, err)
	}
	t.Cleanup(func() {
		_ = cmd.Process.Kill() // It may have ended already.
		<-p.exited
		if log := p.Log(); t.Failed() && log != "" {
			t.Logf("log of %s:\n%s", name, lastLines(log, shownLines))
		}
	})
	return p
}

// Exited returns nil while the process runs, and then how it ended.
func (p *Process) Exited() error {
	select {
	case <-p.exited:
		return fmt.Errorf("%s ended: %v", p.name, p.cmd.ProcessState)
	default:
		return nil
	}
}

// Pid returns the process's id.
func (p *Process) Pid() int { return p.cmd.Process.Pid }

// Signal sends s, unless the process has ended.
func (p *Process) Signal(s os.Signal) { _ = p.cmd.Process.Signal(s) }

// Wait waits for the process to end. Its status is -1 if a signal ended it.
func (p *Process) Wait(t testing.TB) (status int) {
	t.Helper()
	select {
	case <-p.exited:
	case <-time.After(suite.Patience):
		t.Fatalf("%s did not end", p.name)
	}
	return p.cmd.ProcessState.ExitCode()
}

// WaitFor is suite.WaitFor, but gives up as soon as the process ends.
func (p *Process) WaitFor(t testing.TB, check func() error) {
	t.Helper()
	suite.WaitFor(t, func() error {
		if err := p.Exited(); err != nil {
			t.Fatal(err)
		}
		return check()
	})
}

// Log returns what the process has logged so far.
func (p *Process) Log() string {
	log, err := os.ReadFile(p.logPath)
	if err != nil {
		return err.Error()
	}
	return string(log)
}

// Output runs cmd to its end and returns its stdout. An error includes what it printed.
func Output(cmd *exec.Cmd) (string, error) {
	stdout, _, err := Outputs(cmd)
	return stdout, err
}

// Outputs is Output with stderr too.
func Outputs(cmd *exec.Cmd) (string, string, error) {
	var stdout, stderr bytes.Buffer
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	defer dieWithParent(cmd)()
	if err := cmd.Run(); err != nil {
		return stdout.String(), stderr.String(), fmt.Errorf("%v: %w\n%s", cmd, err, lastLines(stdout.String()+stderr.String(), shownLines))
	}
	return stdout.String(), stderr.String(), nil
}

// dieWithParent has cmd killed if the tests crash or time out. The kernel ties
// that to the thread that starts cmd, so the thread is held until release.
func dieWithParent(cmd *exec.Cmd) (release func()) {
	cmd.SysProcAttr = killedWithParent()
	runtime.LockOSThread()
	return runtime.UnlockOSThread
}

func lastLines(text string, n int) string {
	lines := strings.Split(strings.TrimSpace(text), "\n")
	return strings.Join(lines[max(0, len(lines)-n):], "\n")
}
