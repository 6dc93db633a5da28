//go:build !linux

package node

import (
	"context"
	"errors"
	"syscall"
)

// New refuses on these systems, so this file only lets the rest of the sandbox compile.

func UseNewNamespaces(*syscall.SysProcAttr) {}

func (n *Node) Run(context.Context) error { return errors.ErrUnsupported }

func InNetworkOf[Socket any](int, func() (Socket, error)) (socket Socket, err error) {
	return socket, errors.ErrUnsupported
}
