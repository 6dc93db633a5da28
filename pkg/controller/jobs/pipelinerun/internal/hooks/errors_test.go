package hooks

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"
)

func TestOnlyAnInternalErrorFailsTheCall(t *testing.T) {
	for name, tc := range map[string]struct {
		response admission.Response
		want     int
	}{
		"allowed":     {admission.Allowed("the cause"), http.StatusOK},
		"denied":      {admission.Denied("the cause"), http.StatusOK},
		"a bad run":   {admission.Errored(http.StatusBadRequest, errors.New("the cause")), http.StatusOK},
		"a bad cache": {admission.Errored(http.StatusInternalServerError, errors.New("the cause")), http.StatusInternalServerError},
	} {
		request, answer := httptest.NewRequest(http.MethodPost, "/", strings.NewReader(`{"request":{}}`)), httptest.NewRecorder()
		request.Header.Set("Content-Type", "application/json")
		FailCallOnError(&admission.Webhook{Handler: admission.HandlerFunc(func(context.Context, admission.Request) admission.Response { return tc.response })}).ServeHTTP(answer, request)
		if answer.Code != tc.want || !strings.Contains(answer.Body.String(), "the cause") {
			t.Errorf("%s: got %d %s, want %d with the cause", name, answer.Code, answer.Body, tc.want)
		}
	}
}
