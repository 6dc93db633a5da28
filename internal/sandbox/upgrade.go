package sandbox

import (
	"context"
	"encoding/json"
	"errors"
	"os"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"sigs.k8s.io/kueue/fork/pkg/util/manifest"
)

// Upgrade brings the API server and Tekton to the newest versions, and installs the policies that Kueue can then use. Kueue keeps running.
func (s *Sandbox) Upgrade(ctx context.Context) error {
	s.Kubernetes, s.Tekton = "", ""
	data, err := json.Marshal(s)
	if err := errors.Join(err, os.WriteFile(s.state("sandbox.json"), data, 0o600), s.Stop(APIServer)); err != nil {
		return err
	}
	for _, step := range []func(context.Context) error{s.startAPIServer, s.upgradeTektonAPI, s.applyTekton, s.addPolicies} {
		if err := step(ctx); err != nil {
			return err
		}
	}
	if err := s.Stop(Tekton); err != nil {
		return err
	}
	return s.startTekton(ctx)
}

func (s *Sandbox) upgradeTektonAPI(ctx context.Context) error {
	objects, err := manifest.Read(s.tektonManifests())
	c, clientErr := s.Client()
	if err = errors.Join(err, clientErr); err != nil {
		return err
	}
	for _, object := range objects {
		if versions, isCRD, _ := unstructured.NestedSlice(object.Object, "spec", "versions"); isCRD {
			patch, marshalErr := json.Marshal(map[string]any{"spec": map[string]any{"versions": versions}})
			err = errors.Join(err, marshalErr, client.IgnoreNotFound(c.Patch(ctx, object, client.RawPatch(types.MergePatchType, patch))))
		}
	}
	return err
}

func (s *Sandbox) addPolicies(ctx context.Context) error {
	objects, err := manifest.Read(s.share("kueue.yaml"))
	for _, object := range objects {
		if isMutatingPolicy(object) {
			err = errors.Join(err, client.IgnoreAlreadyExists(s.create(ctx, object)))
		}
	}
	return err
}
