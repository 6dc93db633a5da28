package main

import (
	"archive/tar"
	"crypto/x509"
	"io"
	"log"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/validate"
	"github.com/onsi/gomega"
)

func TestPush(t *testing.T) {
	g := gomega.NewWithT(t)
	t.Setenv("DOCKER_CONFIG", t.TempDir())
	server := httptest.NewServer(registry.New(registry.Logger(log.New(io.Discard, "", 0))))
	defer server.Close()
	var folders []string
	for _, architecture := range []string{"amd64", "arm64"} {
		folder := filepath.Join(t.TempDir(), architecture)
		g.Expect(os.Mkdir(folder, 0o700)).To(gomega.Succeed())
		for _, program := range programs {
			g.Expect(os.WriteFile(filepath.Join(folder, program), []byte(program+" for "+architecture), 0o600)).To(gomega.Succeed())
		}
		folders = append(folders, folder)
	}
	tag, err := name.NewTag(strings.TrimPrefix(server.URL, "http://") + "/team/kueue:v1")
	g.Expect(err).NotTo(gomega.HaveOccurred())
	g.Expect(run(tag.String(), "push", folders)).To(gomega.Succeed())

	for _, architecture := range []string{"amd64", "arm64"} {
		image, err := remote.Image(tag, remote.WithPlatform(v1.Platform{OS: "linux", Architecture: architecture}))
		g.Expect(err).NotTo(gomega.HaveOccurred())
		g.Expect(validate.Image(image)).To(gomega.Succeed())
		g.Expect(image.ConfigFile()).To(gomega.And(gomega.HaveField("Architecture", architecture), gomega.HaveField("Config.User", "65532:65532")))
		files := map[string][]byte{}
		archive := tar.NewReader(mutate.Extract(image))
		for header, err := archive.Next(); err == nil; header, err = archive.Next() {
			g.Expect(header.Mode&0o004).NotTo(gomega.BeZero(), "the image's user cannot read %s", header.Name)
			files[header.Name], err = io.ReadAll(archive)
			g.Expect(err).NotTo(gomega.HaveOccurred())
		}
		g.Expect(string(files["manager"])).To(gomega.Equal("manager for " + architecture))
		g.Expect(x509.NewCertPool().AppendCertsFromPEM(files["etc/ssl/certs/ca-certificates.crt"])).To(gomega.BeTrue())
	}
}

func TestBadRepository(t *testing.T) {
	for _, repository := range []string{"Team/Kueue", "team/kueue:latest", "team kueue"} {
		err := run(repository+":v1", filepath.Join(t.TempDir(), "image.tar"), nil)
		gomega.NewWithT(t).Expect(err).To(gomega.MatchError(gomega.ContainSubstring("IMAGE must be")), repository)
	}
}
