package runs

import (
	"cmp"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"

	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apiserver/pkg/util/flushwriter"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
)

func (s *server) serveLog(w http.ResponseWriter, r *http.Request, run *tektonv1.PipelineRun) error {
	pod, options, err := parseLogQuery(r.URL.Query())
	if err != nil {
		return apierrors.NewBadRequest(err.Error())
	}
	found, err := s.find(r.Context(), run, true)
	if err != nil {
		return err
	}
	// The answer is the same whether or not another run has such a Pod.
	if !slices.ContainsFunc(found.pods, func(owned corev1.Pod) bool { return owned.Name == pod }) {
		return apierrors.NewForbidden(corev1.Resource("pods"), pod, fmt.Errorf("PipelineRun %s has no such Pod; its subresource \"pods\" lists those that it has", run.Name))
	}
	core, err := corev1client.NewForConfig(found.config)
	if err != nil {
		return err
	}
	stream, err := core.Pods(run.Namespace).GetLogs(pod, options).Stream(r.Context())
	if apierrors.IsBadRequest(err) || apierrors.IsNotFound(err) {
		return err
	} else if err != nil {
		return workerError(run, err)
	}
	defer stream.Close()
	w.Header().Set("Content-Type", "text/plain; charset=utf-8")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	out := flushwriter.Wrap(w)
	// The empty write sends the headers of a log that is silent.
	if _, err = out.Write(nil); err == nil {
		_, err = io.Copy(out, stream)
	}
	if err != nil {
		// An orderly end would pass for the end of the log.
		panic(http.ErrAbortHandler)
	}
	return nil
}

func parseLogQuery(query url.Values) (string, *corev1.PodLogOptions, error) {
	value := func(name string) string { return strings.TrimSpace(query.Get(name)) }
	options := &corev1.PodLogOptions{Container: value("container")}
	for name, flag := range map[string]*bool{"follow": &options.Follow, "timestamps": &options.Timestamps} {
		var err error
		if *flag, err = strconv.ParseBool(strings.ToLower(cmp.Or(value(name), "false"))); err != nil {
			return "", nil, fmt.Errorf("%s=%q: must be true or false", name, value(name))
		}
	}
	if tail := cmp.Or(value("tailLines"), value("tail"), "-1"); tail != "-1" {
		lines, err := strconv.ParseInt(tail, 10, 64)
		if err != nil || lines < 0 {
			return "", nil, fmt.Errorf("tailLines=%q: must be a number of lines; leave it out for all", tail)
		}
		options.TailLines = &lines
	}
	if value("pod") == "" {
		return "", nil, fmt.Errorf("pod: required; name one of those that the subresource %q lists", "pods")
	}
	return value("pod"), options, nil
}
