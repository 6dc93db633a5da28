package simulate

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"runtime/debug"

	"github.com/tektoncd/pipeline/pkg/apis/config"
	"github.com/tektoncd/pipeline/pkg/apis/pipeline"
	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"
	kjson "sigs.k8s.io/json"

	"sigs.k8s.io/kueue/cmd/kueuectl/app/clientgetter"
	"sigs.k8s.io/kueue/fork/cmd/kueuectl/app/internal/files"
	"sigs.k8s.io/kueue/fork/cmd/kueuectl/app/runclient"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun"
	"sigs.k8s.io/kueue/fork/pkg/util/manifest"
)

// The limits of the input. Time and memory grow in proportion to it.
const (
	maxBytes = 16 << 30
	maxRuns  = 250_000
	// maxTaskRuns allows for pipelines of twenty tasks.
	maxTaskRuns = 20 * maxRuns
)

var errTooLong = fmt.Errorf("the input is longer than %d GiB; export a shorter period, or fewer namespaces", maxBytes>>30)

// readFiles refuses files that are too long before it reads any.
func (o *options) readFiles(ctx context.Context, into *records) error {
	names, err := manifest.ListFiles(o.files)
	if err != nil {
		return err
	}
	var total int64
	for _, name := range names {
		if info, err := os.Stat(name); err == nil {
			if total += info.Size(); total > maxBytes {
				return errTooLong
			}
		}
	}
	// Parsing makes far more garbage than it keeps, and collecting that would be a third of the time.
	defer debug.SetGCPercent(debug.SetGCPercent(400))
	left := &io.LimitedReader{N: maxBytes}
	for _, name := range names {
		file, err := manifest.Open(name, o.In)
		if err != nil {
			return err
		}
		left.R = file
		err = errors.Join(files.Stream(ctx, left, func(object []byte) error { return into.addJSON(manifest.NameOf(name), object) }), file.Close())
		if left.N == 0 {
			return errTooLong
		} else if err != nil {
			return fmt.Errorf("%s: %w", manifest.NameOf(name), err)
		}
	}
	return nil
}

// kindOf reads no further than it must. kubectl writes these two fields first.
func kindOf(object []byte) schema.GroupVersionKind {
	var found metav1.TypeMeta
	decoder := json.NewDecoder(bytes.NewReader(object))
	for first, _ := decoder.Token(); first == json.Delim('{') && (found.Kind == "" || found.APIVersion == ""); {
		var value any = new(json.RawMessage)
		switch key, _ := decoder.Token(); key {
		case "kind":
			value = &found.Kind
		case "apiVersion":
			value = &found.APIVersion
		}
		if decoder.Decode(value) != nil {
			break
		}
	}
	return found.GroupVersionKind()
}

func (r *records) addJSON(file string, object []byte) error {
	var run client.Object
	kind := kindOf(object)
	switch kind.GroupKind() {
	case tektonv1.Kind(pipeline.PipelineRunControllerName):
		run = &tektonv1.PipelineRun{}
	case tektonv1.Kind(pipeline.TaskRunControllerName):
		run = &tektonv1.TaskRun{}
	default:
		return r.addOther(file, kind, object)
	}
	err := files.InVersion(kind, run, func(target any) error { return kjson.UnmarshalCaseSensitivePreserveInts(object, target) })
	if err != nil {
		r.leaveOut(kind.Kind+"s that cannot be read", fmt.Sprintf("%s in %s: %v", cmp.Or(run.GetName(), "one"), file, err))
		return nil
	}
	return r.add(run)
}

// readCluster also takes the cluster's LimitRanges and Tekton's settings, unless the files have their own.
func (o *options) readCluster(ctx context.Context, getter clientgetter.ClientGetter, in *input) error {
	const remedy = "; to do without a cluster, give its runs with -f, from: kubectl get pipelineruns,taskruns -A -o json"
	restConfig, err := getter.ToRESTConfig()
	if err != nil {
		return fmt.Errorf("%w%s", err, remedy)
	}
	c, err := runclient.New(restConfig)
	if err != nil {
		return err
	}
	var namespace client.InNamespace
	if !o.allNamespaces {
		name, _, err := getter.ToRawKubeConfigLoader().Namespace()
		if namespace = client.InNamespace(name); err != nil {
			return err
		}
	}
	// A run that has ended by the time that it is read has all its TaskRuns afterwards.
	for _, list := range []client.ObjectList{&tektonv1.PipelineRunList{}, &tektonv1.TaskRunList{}} {
		if err := runclient.Each(ctx, c, list, func(object runtime.Object) error { return in.add(object) }, namespace); err != nil {
			return fmt.Errorf("reading the cluster's runs: %w%s", err, remedy)
		}
	}
	var limitRanges corev1.LimitRangeList
	if err := c.List(ctx, &limitRanges, namespace); err != nil {
		o.warn("going on without the LimitRanges: %v", err)
	} else if in.LimitRanges == nil {
		in.LimitRanges = limitRanges.Items
	}
	var actual *config.Config
	if actual, err = pipelinerun.ReadTektonConfig(ctx, c); err != nil {
		o.warn("assuming Tekton's default settings: %v", err)
	} else {
		in.tekton = actual
	}
	return nil
}
