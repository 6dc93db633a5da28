package node

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

const cgroupRoot = "/sys/fs/cgroup"

// neededControllers are those without which the kubelet does not start on cgroup v2.
var neededControllers = []string{"cpu", "cpuset", "memory", "pids"}

// Cgroup is the node's group in one hierarchy.
type Cgroup struct {
	Dir string
	// Controllers are the mount options of a v1 hierarchy. They are empty on cgroup v2.
	Controllers string
}

// chooseCgroups puts the node as near to this process as it can, so that the same limits apply.
func chooseCgroups(root fs.FS) ([]Cgroup, error) {
	read := func(name string) (string, error) {
		content, err := fs.ReadFile(root, strings.TrimPrefix(name, "/"))
		return string(content), err
	}
	own, err := read("/proc/self/cgroup")
	if err != nil {
		return nil, err
	}
	name := "kueue-sandbox-" + strings.ToLower(rand.Text()[:8])
	var v1 []Cgroup
	var unified string
	for line := range strings.Lines(own) {
		fields := strings.SplitN(strings.TrimSpace(line), ":", 3)
		if controllers, dir := fields[1], fields[2]; controllers == "" {
			unified = dir
		} else {
			v1 = append(v1, Cgroup{Dir: path.Join(mountPointOf(controllers), dir, name), Controllers: controllers})
		}
	}
	if _, err := read(cgroupRoot + "/cgroup.controllers"); err != nil {
		return v1, nil //nolint:nilerr // Only cgroup v2 has that file.
	}
	// On v2, a group that has processes cannot hand controllers down, so the node goes below one that already does.
	for dir := path.Join(cgroupRoot, unified); strings.HasPrefix(dir, cgroupRoot); dir = path.Dir(dir) {
		handedDown, _ := read(dir + "/cgroup.subtree_control")
		if !slices.ContainsFunc(neededControllers, func(needed string) bool { return !slices.Contains(strings.Fields(handedDown), needed) }) {
			return []Cgroup{{Dir: path.Join(dir, name)}}, nil
		}
	}
	return nil, fmt.Errorf(`a real node needs the controllers %s, and no cgroup above this process hands them all down; run "echo +%s > %s/cgroup.subtree_control"`,
		strings.Join(neededControllers, ", "), strings.Join(neededControllers, " +"), cgroupRoot)
}

func mountPointOf(controllers string) string {
	return path.Join(cgroupRoot, strings.TrimPrefix(controllers, "name="))
}

func (c Cgroup) create() error {
	if err := os.Mkdir(c.Dir, 0o755); err != nil || !slices.Contains(strings.Split(c.Controllers, ","), "cpuset") {
		return err
	}
	// A new v1 cpuset is empty, and would take no process.
	for _, file := range []string{"cpuset.cpus", "cpuset.mems"} {
		inherited, err := os.ReadFile(filepath.Join(filepath.Dir(c.Dir), file))
		if err != nil {
			return err
		}
		if err := os.WriteFile(filepath.Join(c.Dir, file), inherited, 0); err != nil {
			return err
		}
	}
	return nil
}

// remove tries for a while, because the kernel lets go of a group a little after its last process.
func (c Cgroup) remove() error {
	for deadline := time.Now().Add(20 * time.Second); ; time.Sleep(50 * time.Millisecond) {
		err := removeGroups(c.Dir)
		if err == nil || time.Now().After(deadline) {
			return err
		}
	}
}

// removeGroups is not os.RemoveAll, because the files of a cgroup cannot be removed.
func removeGroups(dir string) error {
	entries, err := os.ReadDir(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	for _, entry := range entries {
		if entry.IsDir() {
			err = errors.Join(err, removeGroups(filepath.Join(dir, entry.Name())))
		}
	}
	return errors.Join(err, os.Remove(dir))
}
