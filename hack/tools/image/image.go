package main

import (
	"archive/tar"
	"bytes"
	"encoding/pem"
	"errors"
	"io"
	"os"
	"path/filepath"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"
	"golang.org/x/crypto/x509roots/fallback/bundle"
)

// user is that of Kueue's own image. It is a number, or runAsNonRoot could not verify it.
const user = "65532:65532"

var programs = []string{"manager", "apply-queues"}

// buildIndex makes one image from each folder, which is named after the architecture of its programs.
func buildIndex(version string, folders []string) (v1.ImageIndex, error) {
	var index v1.ImageIndex = empty.Index
	for _, folder := range folders {
		platform := &v1.Platform{OS: "linux", Architecture: filepath.Base(folder)}
		image, err := buildImage(version, folder, platform)
		if err != nil {
			return nil, err
		}
		index = mutate.AppendManifests(index, mutate.IndexAddendum{Add: image, Descriptor: v1.Descriptor{Platform: platform}})
	}
	return index, nil
}

func buildImage(version, folder string, platform *v1.Platform) (v1.Image, error) {
	files, err := rootFS(folder)
	if err != nil {
		return nil, err
	}
	open := func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(files)), nil }
	layer, err := tarball.LayerFromOpener(open, tarball.WithMediaType(types.OCILayer), tarball.WithCompressedCaching)
	if err != nil {
		return nil, err
	}
	base := mutate.ConfigMediaType(mutate.MediaType(empty.Image, types.OCIManifestSchema1), types.OCIConfigJSON)
	base, err = mutate.ConfigFile(base, &v1.ConfigFile{
		OS: platform.OS, Architecture: platform.Architecture, RootFS: v1.RootFS{Type: "layers"},
		Config: v1.Config{User: user, WorkingDir: "/", Entrypoint: []string{"/manager"}, Labels: map[string]string{
			"org.opencontainers.image.version": version, "org.opencontainers.image.licenses": "Apache-2.0",
		}},
	})
	if err != nil {
		return nil, err
	}
	return mutate.AppendLayers(base, layer)
}

// rootFS has no times in it, so that the same programs give the same digest.
func rootFS(folder string) ([]byte, error) {
	var (
		files bytes.Buffer
		errs  []error
	)
	archive := tar.NewWriter(&files)
	add := func(name string, mode int64, content []byte) {
		errs = append(errs, archive.WriteHeader(&tar.Header{Name: name, Mode: mode, Size: int64(len(content))}))
		_, err := archive.Write(content)
		errs = append(errs, err)
	}
	for _, dir := range []string{"etc/", "etc/ssl/", "etc/ssl/certs/"} {
		add(dir, 0o755, nil)
	}
	add("etc/ssl/certs/ca-certificates.crt", 0o644, publicRoots())
	add("tmp/", 0o1777, nil)
	for _, program := range programs {
		content, err := os.ReadFile(filepath.Join(folder, program))
		if err != nil {
			return nil, err
		}
		add(program, 0o755, content)
	}
	err := errors.Join(append(errs, archive.Close())...)
	return files.Bytes(), err
}

// publicRoots lets a hub reach a worker whose kubeconfig names no CA.
func publicRoots() []byte {
	var roots []byte
	for root := range bundle.Roots() {
		// A PEM file cannot express a constraint.
		if root.Constraint == nil {
			roots = append(roots, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: root.Certificate})...)
		}
	}
	return roots
}
