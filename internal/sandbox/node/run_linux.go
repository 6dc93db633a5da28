package node

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
	"k8s.io/apimachinery/pkg/util/wait"
)

// UseNewNamespaces prepares the start of the process that calls Run.
func UseNewNamespaces(attributes *syscall.SysProcAttr) {
	attributes.Cloneflags = unix.CLONE_NEWNS | unix.CLONE_NEWPID | unix.CLONE_NEWNET | unix.CLONE_NEWUTS | unix.CLONE_NEWIPC
}

// Run is the node's first process. It returns when containerd or the kubelet exits.
// Its end ends every container, and the mounts and the network go with them.
func (n *Node) Run(ctx context.Context) error {
	if os.Getpid() != 1 {
		return errors.New(`the node must be the first process of new namespaces; use "sandbox up --real-node"`)
	}
	// The programs inherit the cgroup namespace from the thread that starts them.
	runtime.LockOSThread()
	if err := n.isolate(); err != nil {
		return err
	}
	names := map[int]string{}
	start := func(name string, args ...string) error {
		cmd := exec.Command(programsDir+"/"+name, args...)
		cmd.Env, cmd.Stdout, cmd.Stderr = []string{"PATH=" + programsDir + ":" + os.Getenv("PATH")}, os.Stdout, os.Stderr
		err := cmd.Start()
		if err == nil {
			names[cmd.Process.Pid] = name
		}
		return err
	}
	if err := start("containerd", "--config="+configDir+"/containerd.toml"); err != nil {
		return err
	}
	err := wait.PollUntilContextTimeout(ctx, 50*time.Millisecond, time.Minute, true, func(context.Context) (bool, error) {
		_, err := os.Stat(containerdSocket)
		return err == nil, nil
	})
	if err != nil {
		return fmt.Errorf("waiting for containerd: %w", err)
	}
	if err := start("kubelet", "--config="+configDir+"/kubelet.yaml", "--kubeconfig="+configDir+"/kubeconfig", "--node-ip="+Address); err != nil {
		return err
	}
	// containerd's shims detach, and so become children of this process.
	for {
		pid, err := unix.Wait4(-1, nil, 0, nil)
		if err != nil && !errors.Is(err, unix.EINTR) {
			return err
		}
		if name, found := names[pid]; found {
			return fmt.Errorf("%s exited", name)
		}
	}
}

// InNetworkOf opens a socket in the network of a process. Nothing else leads into the node or out of it.
func InNetworkOf[Socket any](pid int, open func() (Socket, error)) (socket Socket, err error) {
	network, err := os.Open(fmt.Sprintf("/proc/%d/ns/net", pid))
	if err != nil {
		return socket, err
	}
	defer network.Close()
	done := make(chan struct{})
	go func() {
		defer close(done)
		// The thread is never unlocked, so that Go does not use it again.
		runtime.LockOSThread()
		if err = unix.Setns(int(network.Fd()), unix.CLONE_NEWNET); err == nil {
			socket, err = open()
		}
	}()
	<-done
	return socket, err
}
