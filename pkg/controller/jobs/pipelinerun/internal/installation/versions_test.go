package installation

import (
	"testing"

	"github.com/onsi/gomega"
)

func TestCheckVersions(t *testing.T) {
	g := gomega.NewWithT(t)
	for _, supported := range [][2]string{{"v1.33.0", "v1.6.0"}, {"v1.33.2-eks-4096722", "v1.16.0"}, {"v1.36.3+k3s1", "devel"}, {"v2.0.0", ""}} {
		g.Expect(checkVersions(supported[0], supported[1])).To(gomega.Succeed(), "%v", supported)
	}
	for want, old := range map[string][2]string{
		"Kubernetes v1.32.9-gke.1; upgrade that to 1.33": {"v1.32.9-gke.1", "v1.16.0"},
		"Tekton Pipelines v1.5.0; upgrade that to 1.6":   {"v1.33.0", "v1.5.0"},
		"Tekton Pipelines v0.68.1":                       {"v1.33.0", "v0.68.1"},
	} {
		g.Expect(checkVersions(old[0], old[1])).To(gomega.And(gomega.MatchError(ErrTooOld), gomega.MatchError(gomega.ContainSubstring(want))))
	}
}
