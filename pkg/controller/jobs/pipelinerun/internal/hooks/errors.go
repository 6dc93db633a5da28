package hooks

import (
	"context"
	"net/http"

	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"
)

// FailCallOnError makes an internal error of a webhook look like an outage, so that the webhook's failurePolicy applies.
// The API server would take it for a denial, and refuse a run although that is held, or is none of Kueue's.
func FailCallOnError(webhook *admission.Webhook) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		handle := func(ctx context.Context, req admission.Request) admission.Response {
			response := webhook.Handler.Handle(ctx, req)
			if response.Result != nil && response.Result.Code == http.StatusInternalServerError {
				w.WriteHeader(http.StatusInternalServerError)
			}
			return response
		}
		(&admission.Webhook{Handler: admission.HandlerFunc(handle), LogConstructor: webhook.LogConstructor}).ServeHTTP(w, request)
	})
}
