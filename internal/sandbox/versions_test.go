package sandbox

import (
	"testing"

	"github.com/onsi/gomega"
)

func TestVersionsAsPeopleTypeThem(t *testing.T) {
	g := gomega.NewWithT(t)
	for typed, want := range map[string]string{"": "", "1.33": "1.33", "V1.35.2": "1.35", "1.36": ""} {
		g.Expect(parseKubernetes(" "+typed+" ")).To(gomega.Equal(want), typed)
	}
	for _, typed := range []string{"1.32", "1.37", "latest"} {
		g.Expect(parseKubernetes(typed)).Error().To(gomega.MatchError(gomega.ContainSubstring("from 1.33 to 1.36")), typed)
	}
	for typed, want := range map[string]string{"": "", "v1.9": "v1.9.0", "1.12.1": "v1.12.1", "V1.16.0": ""} {
		g.Expect(parseTekton(" "+typed+" ")).To(gomega.Equal(want), typed)
	}
	g.Expect(parseTekton("lts")).Error().To(gomega.MatchError(gomega.ContainSubstring("such as v1.9")))
}
