package sandbox

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"sigs.k8s.io/kueue/fork/internal/sandbox/node"
)

// A program holds a lock on its pid file for as long as it lives. Unlike a bare pid,
// the lock cannot come to mean another process, so kill never hits a stranger.
type program struct {
	name string
	path string
	args []string
	env  []string
	// isolated gives it the namespaces of a real node.
	isolated bool
	// exited, if set, gets the exit code.
	exited func(int)
}

// spawn starts those of the programs that are not running, each in its own session.
func (s *Sandbox) spawn(programs ...program) error {
	for _, p := range programs {
		if s.alive(p.name) {
			continue
		}
		if err := s.spawnOne(p); err != nil {
			return fmt.Errorf("starting %s: %w", p.name, err)
		}
	}
	return nil
}

func (s *Sandbox) spawnOne(p program) error {
	pidFile, err := os.Create(s.state(p.name + ".pid"))
	if err != nil {
		return err
	}
	defer pidFile.Close()
	if err := syscall.Flock(int(pidFile.Fd()), syscall.LOCK_EX); err != nil {
		return err
	}
	log, err := os.OpenFile(s.Log(p.name), os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o644)
	if err != nil {
		return err
	}
	defer log.Close()

	cmd := exec.Command(p.path, p.args...)
	cmd.Dir = s.state()
	// The caller's proxy and kubeconfig must not lead a program out of the sandbox.
	cmd.Env = append([]string{"PATH=" + os.Getenv("PATH"), "HOME=" + s.state(), "TMPDIR=" + s.state()}, p.env...)
	if s.SparesCPU {
		cmd.Env = append(cmd.Env, "GOGC=400", "GOMEMLIMIT=6GiB")
	}
	cmd.Stdout, cmd.Stderr = log, log
	cmd.ExtraFiles = []*os.File{pidFile}
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	if p.isolated {
		node.UseNewNamespaces(cmd.SysProcAttr)
	}
	if err := cmd.Start(); err != nil {
		return err
	}
	go func() {
		_ = cmd.Wait()
		if p.exited != nil {
			p.exited(cmd.ProcessState.ExitCode())
		}
	}()
	if _, err := fmt.Fprint(pidFile, cmd.Process.Pid); err != nil {
		return errors.Join(err, cmd.Process.Kill())
	}
	return nil
}

// process is an open pid file. It stays usable when the sandbox's folder is removed.
type process struct{ *os.File }

func (p process) alive() bool {
	err := syscall.Flock(int(p.Fd()), syscall.LOCK_SH|syscall.LOCK_NB)
	_ = syscall.Flock(int(p.Fd()), syscall.LOCK_UN)
	return errors.Is(err, syscall.EWOULDBLOCK)
}

func (p process) pid() (pid int, err error) {
	_, err = fmt.Fscan(io.NewSectionReader(p, 0, 32), &pid)
	return pid, err
}

func (p process) kill() error {
	if !p.alive() {
		return nil
	}
	pid, err := p.pid()
	// The agent brings the sandbox down too, and then exits by itself.
	if err != nil || pid == os.Getpid() {
		return err
	}
	if err := syscall.Kill(-pid, syscall.SIGKILL); err != nil && !errors.Is(err, syscall.ESRCH) {
		return err
	}
	for deadline := time.Now().Add(10 * time.Second); p.alive(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			return fmt.Errorf("process %d outlived SIGKILL", pid)
		}
	}
	return nil
}

// process returns an error if the program was never started.
func (s *Sandbox) process(name string) (process, error) {
	pidFile, err := os.Open(s.state(name + ".pid"))
	return process{pidFile}, err
}

func (s *Sandbox) alive(name string) bool {
	p, err := s.process(name)
	if err != nil {
		return false
	}
	defer p.Close()
	return p.alive()
}

// started returns the names of the programs that were ever started.
func (s *Sandbox) started() []string {
	entries, _ := os.ReadDir(s.state())
	var names []string
	for _, entry := range entries {
		if name, isPid := strings.CutSuffix(entry.Name(), ".pid"); isPid {
			names = append(names, name)
		}
	}
	return names
}

func (s *Sandbox) kill(names ...string) error {
	var errs []error
	for _, name := range names {
		p, err := s.process(name)
		if err == nil {
			err = errors.Join(p.kill(), p.Close())
		}
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			errs = append(errs, fmt.Errorf("stopping %s: %w", name, err))
		}
	}
	return errors.Join(errs...)
}

func (s *Sandbox) binary(name string) string { return filepath.Join(s.Bin, name) }

func (s *Sandbox) logTail(name string) string {
	data, _ := os.ReadFile(s.Log(name))
	lines := strings.Split(strings.TrimSpace(string(data)), "\n")
	return strings.Join(lines[max(0, len(lines)-10):], "\n")
}
