package node

import (
	"archive/tar"
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
)

// The node has no registry, so its images are made from programs. A stray pull of such a name stays on the node's loopback.
const (
	// BusyboxImage and BashImage run as root. The second has all that the first has.
	BusyboxImage = "localhost/busybox:1"
	BashImage    = "localhost/bash:1"
	pauseImage   = "localhost/pause:1"

	// Tekton runs its helpers with runAsNonRoot, which needs a number.
	helperUser = "65532"
)

// TektonHelpers are the programs that Tekton adds to Pods. It also needs an image named "shell".
var TektonHelpers = []string{"entrypoint", "nop", "sidecarlogresults", "workingdirinit"}

// HelperImage names the image of one of Tekton's helpers.
func HelperImage(helper string) string { return "localhost/" + helper + ":1" }

// file is a folder if its name ends in a slash.
type file struct {
	name, link string
	mode       int64
	content    []byte
}

type image struct {
	name, user string
	entrypoint []string
	files      []file
}

// LoadBaseImages gives the node what Pods and Tekton need.
func (n *Node) LoadBaseImages(ctx context.Context) error {
	var errs []error
	program := func(dir, name string) file {
		content, err := os.ReadFile(filepath.Join(n.Programs, name))
		errs = append(errs, err)
		return file{name: dir + name, mode: 0o755, content: content}
	}
	busybox := []file{
		{name: "bin/", mode: 0o755}, {name: "etc/", mode: 0o755}, {name: "root/", mode: 0o700}, {name: "usr/", mode: 0o755}, {name: "tmp/", mode: 0o1777},
		{name: "usr/bin", link: "../bin"}, {name: "etc/passwd", mode: 0o644, content: []byte("root:x:0:0:root:/root:/bin/sh\n")}, program("bin/", "busybox"),
	}
	applets, err := exec.CommandContext(ctx, filepath.Join(n.Programs, "busybox"), "--list").Output()
	for applet := range strings.FieldsSeq(string(applets)) {
		if applet != "busybox" {
			busybox = append(busybox, file{name: "bin/" + applet, link: "busybox"})
		}
	}
	images := []image{
		{name: BusyboxImage, files: busybox},
		{name: BashImage, files: append(busybox, program("bin/", "bash"))},
		{name: HelperImage("shell"), user: helperUser, files: busybox},
		{name: pauseImage, user: helperUser, files: busybox, entrypoint: []string{"sh", "-c", "trap exit TERM; while :; do sleep 86400 & wait; done"}},
	}
	// These have no shell. Tekton stops a sidecar by giving it the image "nop", in which its command must not exist.
	for _, helper := range TektonHelpers {
		files := []file{{name: "ko-app/", mode: 0o755}, program("ko-app/", helper)}
		images = append(images, image{name: HelperImage(helper), user: helperUser, files: files, entrypoint: []string{"/ko-app/" + helper}})
	}
	archive, archiveErr := archiveOf(images)
	if err := errors.Join(append(errs, err, archiveErr)...); err != nil {
		return err
	}
	return n.LoadImages(ctx, bytes.NewReader(archive))
}

// LoadImages takes an archive in the format of OCI or of "docker save".
func (n *Node) LoadImages(ctx context.Context, archive io.Reader) error {
	// The path of a socket must be short, so it is relative.
	ctr := exec.CommandContext(ctx, filepath.Join(n.Programs, "ctr"), "--address=."+containerdSocket, "--namespace=k8s.io", "images", "import", "-")
	ctr.Dir, ctr.Stdin = n.Dir, archive
	if output, err := ctr.CombinedOutput(); err != nil {
		return fmt.Errorf("loading images into the node: %w: %s", err, bytes.TrimSpace(output))
	}
	return nil
}

// archiveOf writes the format of "docker save", with one layer for each image.
func archiveOf(images []image) ([]byte, error) {
	var files []file
	var manifest []any
	for i, one := range images {
		layer, layerErr := tarOf(one.files)
		config, configErr := json.Marshal(map[string]any{
			"os": "linux", "architecture": runtime.GOARCH,
			"config": map[string]any{"User": one.user, "Entrypoint": one.entrypoint, "Env": []string{"PATH=/bin"}},
			"rootfs": map[string]any{"type": "layers", "diff_ids": []string{fmt.Sprintf("sha256:%x", sha256.Sum256(layer))}},
		})
		if err := errors.Join(layerErr, configErr); err != nil {
			return nil, err
		}
		layerFile, configFile := file{name: fmt.Sprint(i, ".tar"), content: layer}, file{name: fmt.Sprint(i, ".json"), content: config}
		files = append(files, layerFile, configFile)
		manifest = append(manifest, map[string]any{"RepoTags": []string{one.name}, "Config": configFile.name, "Layers": []string{layerFile.name}})
	}
	content, err := json.Marshal(manifest)
	if err != nil {
		return nil, err
	}
	return tarOf(append(files, file{name: "manifest.json", content: content}))
}

func tarOf(files []file) ([]byte, error) {
	var buffer bytes.Buffer
	var errs []error
	archive := tar.NewWriter(&buffer)
	for _, f := range files {
		header := &tar.Header{Name: f.name, Linkname: f.link, Mode: f.mode, Size: int64(len(f.content))}
		if f.link != "" {
			header.Typeflag = tar.TypeSymlink
		}
		errs = append(errs, archive.WriteHeader(header))
		_, err := archive.Write(f.content)
		errs = append(errs, err)
	}
	err := errors.Join(append(errs, archive.Close())...)
	return buffer.Bytes(), err
}
