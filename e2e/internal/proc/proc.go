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
	"sync/atomic"
	"testing"
	"time"

	"kproxy/e2e/internal/suite"
)

// shownLines is how much of a process's log a failed test prints.
const shownLines = 40

// Process is a child that runs until its test ends.
type Process struct {
	name    string
	logPath string
	// current is the one that was started, or its latest successor.
	current atomic.Pointer[child]
}

type child struct {
	*os.Process
	// state is set once exited is closed.
	state  *os.ProcessState
	exited chan struct{}
}

// Start starts cmd and kills it when the test ends. Its stderr and stdout,
// unless they are taken, go to a log whose end is shown if the test fails.
func Start(t testing.TB, name string, cmd *exec.Cmd) *Process {
	t.Helper()
	p := &Process{name: name, logPath: filepath.Join(t.TempDir(), "log")}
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

	started, first := make(chan error), &child{exited: make(chan struct{})}
	go func() {
		defer close(first.exited)
		defer dieWithParent(cmd)()
		err := cmd.Start()
		started <- err
		if err == nil {
			_ = cmd.Wait() // Exited reports the status.
			first.state = cmd.ProcessState
		}
	}()
	if err := <-started; err != nil {
		t.Fatalf("start %s: %v", name, err)
	}
	first.Process = cmd.Process
	p.current.Store(first)
	t.Cleanup(func() {
		p.Signal(os.Kill)
		<-p.current.Load().exited
		if log := p.Log(); t.Failed() && log != "" {
			t.Logf("log of %s:\n%s", name, lastLines(log, shownLines))
		}
	})
	return p
}

// Follow waits for the process to end, and returns its status. From then on p stands for a
// child that it has started, and that shares its log.
func (p *Process) Follow(t testing.TB, pid int) (status int) {
	t.Helper()
	successor, err := os.FindProcess(pid)
	if err != nil {
		t.Fatal(err)
	}
	next := &child{Process: successor, exited: make(chan struct{})}
	defer func() {
		if t.Failed() {
			_ = successor.Kill()
		}
	}()
	status = p.Wait(t)
	p.current.Store(next)
	go func() {
		defer close(next.exited)
		next.state, _ = successor.Wait() // Exited reports the status.
	}()
	return status
}

// Exited returns nil while the process runs, and then how it ended.
func (p *Process) Exited() error {
	select {
	case <-p.current.Load().exited:
		return fmt.Errorf("%s ended: %v", p.name, p.current.Load().state)
	default:
		return nil
	}
}

// Pid returns the process's id.
func (p *Process) Pid() int { return p.current.Load().Pid }

// Signal sends s, unless the process has ended.
func (p *Process) Signal(s os.Signal) { _ = p.current.Load().Signal(s) }

// Wait waits for the process to end. Its status is -1 if a signal ended it.
func (p *Process) Wait(t testing.TB) (status int) {
	t.Helper()
	c := p.current.Load()
	select {
	case <-c.exited:
	case <-time.After(suite.Patience):
		t.Fatalf("%s did not end", p.name)
	}
	return c.state.ExitCode()
}

// WaitFor is suite.WaitFor, but gives up as soon as the process ends.
func (p *Process) WaitFor(t testing.TB, check func() error) {
	t.Helper()
	p.WaitUpTo(t, suite.Patience, check)
}

// WaitUpTo is WaitFor with another limit.
func (p *Process) WaitUpTo(t testing.TB, limit time.Duration, check func() error) {
	t.Helper()
	suite.WaitUpTo(t, limit, func() error {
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
