package sandbox

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"
)

// A program holds a lock on its pid file for as long as it lives. Unlike a bare pid,
// the lock cannot come to mean another process, so kill never hits a stranger.
type program struct {
	name string
	path string
	args []string
	env  []string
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
	cmd.Stdout, cmd.Stderr = log, log
	cmd.ExtraFiles = []*os.File{pidFile}
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	if err := cmd.Start(); err != nil {
		return err
	}
	go func() { _ = cmd.Wait() }()
	if _, err := fmt.Fprint(pidFile, cmd.Process.Pid); err != nil {
		return errors.Join(err, cmd.Process.Kill())
	}
	return nil
}

func (s *Sandbox) alive(name string) bool {
	pidFile, err := os.Open(s.state(name + ".pid"))
	if err != nil {
		return false
	}
	defer pidFile.Close()
	return errors.Is(syscall.Flock(int(pidFile.Fd()), syscall.LOCK_SH|syscall.LOCK_NB), syscall.EWOULDBLOCK)
}

// Running returns the names of the programs that are running.
func (s *Sandbox) Running() []string {
	entries, _ := os.ReadDir(s.state())
	var names []string
	for _, entry := range entries {
		if name, isPid := strings.CutSuffix(entry.Name(), ".pid"); isPid && s.alive(name) {
			names = append(names, name)
		}
	}
	return names
}

// PID returns the process id that a program was last started with.
func (s *Sandbox) PID(name string) (int, error) {
	data, err := os.ReadFile(s.state(name + ".pid"))
	if err != nil {
		return 0, err
	}
	return strconv.Atoi(string(data))
}

func (s *Sandbox) kill(names ...string) error {
	var errs []error
	for _, name := range names {
		if err := s.killOne(name); err != nil {
			errs = append(errs, fmt.Errorf("stopping %s: %w", name, err))
		}
	}
	return errors.Join(errs...)
}

func (s *Sandbox) killOne(name string) error {
	if !s.alive(name) {
		return nil
	}
	pid, err := s.PID(name)
	// The agent brings the sandbox down too, and then exits by itself.
	if err != nil || pid == os.Getpid() {
		return err
	}
	if err := syscall.Kill(-pid, syscall.SIGKILL); err != nil && !errors.Is(err, syscall.ESRCH) {
		return err
	}
	for deadline := time.Now().Add(10 * time.Second); s.alive(name); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			return fmt.Errorf("process %d outlived SIGKILL", pid)
		}
	}
	return nil
}

func (s *Sandbox) binary(name string) string { return filepath.Join(s.Bin, name) }

func (s *Sandbox) logTail(name string) string {
	data, _ := os.ReadFile(s.Log(name))
	lines := strings.Split(strings.TrimSpace(string(data)), "\n")
	return strings.Join(lines[max(0, len(lines)-10):], "\n")
}
