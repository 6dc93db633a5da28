// Command image makes the container image without a container runtime.
package main

import (
	"archive/tar"
	"errors"
	"fmt"
	"log"
	"os"

	"github.com/distribution/reference"
	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/remote"
)

func main() {
	log.SetFlags(0)
	if len(os.Args) < 4 {
		log.Fatal("usage: image REPOSITORY:TAG push|ARCHIVE FOLDER...")
	}
	if err := run(os.Args[1], os.Args[2], os.Args[3:]); err != nil {
		log.Fatal(err)
	}
}

func run(image, destination string, folders []string) error {
	tag, err := name.NewTag(image)
	if err != nil {
		return fmt.Errorf("IMAGE must be a repository in lower case, with no tag: %w", err)
	}
	index, err := buildIndex(tag.TagStr(), folders)
	if err != nil {
		return err
	}
	if destination == "push" {
		return remote.WriteIndex(tag, index, remote.WithAuthFromKeychain(authn.DefaultKeychain))
	}
	return writeArchive(destination, tag, index)
}

func writeArchive(path string, tag name.Tag, index v1.ImageIndex) error {
	dir, err := os.MkdirTemp("", "image-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	folder, err := layout.Write(dir, empty.Index)
	if err != nil {
		return err
	}
	// containerd stores the name as it is given, and the kubelet looks for it with the default registry filled in.
	full, err := reference.ParseNormalizedNamed(tag.String())
	if err != nil {
		return err
	}
	// containerd and Docker name what they load after the first; other tools go by the second.
	names := map[string]string{"io.containerd.image.name": full.String(), "org.opencontainers.image.ref.name": tag.TagStr()}
	if err := folder.AppendIndex(index, layout.WithAnnotations(names)); err != nil {
		return err
	}
	file, err := os.Create(path)
	if err != nil {
		return err
	}
	archive := tar.NewWriter(file)
	return errors.Join(archive.AddFS(os.DirFS(dir)), archive.Close(), file.Close())
}
