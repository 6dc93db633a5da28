package node

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
)

// kernelSettings are what the kubelet would write, if it did not find them so. It is shown plain files instead.
var kernelSettings = map[string]string{
	"vm/overcommit_memory": "1", "vm/panic_on_oom": "0", "kernel/panic": "10", "kernel/panic_on_oops": "1",
	"kernel/keys/root_maxkeys": "1000000", "kernel/keys/root_maxbytes": "25000000",
}

// isolate furnishes the new namespaces. The cgroup namespace is the calling thread's alone.
func (n *Node) isolate() error {
	for _, step := range []func() error{n.enterCgroups, n.mountFiles, mountProc, n.mountCgroups, setUpNetwork} {
		if err := step(); err != nil {
			return err
		}
	}
	// The kubelet's volumes must reach the containers' mount namespaces.
	return mount("", "/", "", unix.MS_REC|unix.MS_SHARED, "")
}

func mount(source, target, kind string, flags uintptr, options string) error {
	if err := unix.Mount(source, target, kind, flags, options); err != nil {
		return fmt.Errorf("mounting %s: %w", target, err)
	}
	return nil
}

func bind(source, target string, attributes unix.MountAttr) error {
	if err := mount(source, target, "", unix.MS_BIND|unix.MS_REC, ""); err != nil {
		return err
	}
	return os.NewSyscallError("mount_setattr", unix.MountSetattr(unix.AT_FDCWD, target, 0, &attributes))
}

var readOnly, writable = unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY}, unix.MountAttr{Attr_clr: unix.MOUNT_ATTR_RDONLY}

func joinCgroup(dir string) error {
	return os.WriteFile(filepath.Join(dir, "cgroup.procs"), []byte("0"), 0)
}

// enterCgroups makes the node's groups the root of all that it can see.
func (n *Node) enterCgroups() error {
	for _, cgroup := range n.Cgroups {
		if err := joinCgroup(cgroup.Dir); err != nil {
			return err
		}
	}
	return os.NewSyscallError("unshare", unix.Unshare(unix.CLONE_NEWCGROUP))
}

func (n *Node) mountFiles() error {
	everything := unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY, Propagation: unix.MS_PRIVATE}
	if err := unix.MountSetattr(unix.AT_FDCWD, "/", unix.AT_RECURSIVE, &everything); err != nil {
		return fmt.Errorf("making the machine's files read-only for the node, which needs Linux 5.12 or later: %w", err)
	}
	// The node's folder may lie below one that is about to be covered, so the paths are relative.
	if err := errors.Join(bind(n.Programs, n.Path(programsDir), readOnly), os.Chdir(n.Dir)); err != nil {
		return err
	}
	for _, dir := range ownDirs {
		if err := bind("."+dir, dir, writable); err != nil {
			return err
		}
	}
	return os.Chdir("/")
}

// mountProc leaves only the settings of the node's own network writable.
func mountProc() error {
	if err := mount("proc", "/proc", "proc", 0, ""); err != nil {
		return err
	}
	errs := []error{bind("/proc/sys", "/proc/sys", readOnly), bind("/proc/sys/net", "/proc/sys/net", writable)}
	for name, value := range kernelSettings {
		file := filepath.Join(configDir, filepath.Base(name))
		errs = append(errs, os.WriteFile(file, []byte(value), 0o444), bind(file, "/proc/sys/"+name, readOnly))
	}
	return errors.Join(errs...)
}

func (n *Node) mountCgroups() error {
	if err := mount("sysfs", "/sys", "sysfs", unix.MS_RDONLY, ""); err != nil {
		return err
	}
	if n.Cgroups[0].Controllers == "" {
		return mountUnifiedCgroup()
	}
	if err := mount("tmpfs", cgroupRoot, "tmpfs", 0, ""); err != nil {
		return err
	}
	var errs []error
	for _, cgroup := range n.Cgroups {
		dir, options := mountPointOf(cgroup.Controllers), cgroup.Controllers
		if strings.HasPrefix(options, "name=") {
			options = "none," + options
		}
		errs = append(errs, os.Mkdir(dir, 0o755), mount("cgroup", dir, "cgroup", 0, options))
		// Controllers that share a hierarchy are also looked for under their own names.
		if sharing := strings.Split(cgroup.Controllers, ","); len(sharing) > 1 {
			for _, controller := range sharing {
				errs = append(errs, os.Symlink(dir, mountPointOf(controller)))
			}
		}
	}
	return errors.Join(errs...)
}

// mountUnifiedCgroup moves this process one level down, because a v2 group that has processes cannot hand controllers down.
func mountUnifiedCgroup() error {
	if err := mount("cgroup2", cgroupRoot, "cgroup2", 0, ""); err != nil {
		return err
	}
	leaf := filepath.Join(cgroupRoot, "node")
	return errors.Join(
		os.Mkdir(leaf, 0o755), joinCgroup(leaf),
		os.WriteFile(filepath.Join(cgroupRoot, "cgroup.subtree_control"), []byte("+"+strings.Join(neededControllers, " +")), 0),
	)
}

func setUpNetwork() error {
	ip := exec.Command("ip", "-batch", "-")
	ip.Stdout, ip.Stderr = os.Stdout, os.Stderr
	// A bridge with no address of its own takes that of a Pod's port. When that Pod ends, the others are cut off for up to a minute.
	ip.Stdin = strings.NewReader(fmt.Sprintf(`link set lo up
address add %s/32 dev lo
link add %s address 02:00:00:00:00:01 type bridge
address add %s/%d dev %[2]s
link set %[2]s up
`, APIServerAddress, bridge, Address, Network.Bits()))
	return errors.Join(unix.Sethostname([]byte(Name)), ip.Run())
}
