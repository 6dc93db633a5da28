package runclient

import (
	"context"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// Each visits the objects of a list page by page, so that a cluster's whole past is never in memory. It does not change the empty list.
func Each(ctx context.Context, c client.Reader, empty client.ObjectList, visit func(runtime.Object) error, options ...client.ListOption) error {
	const pageSize = 500
	for next := ""; ; {
		page := empty.DeepCopyObject().(client.ObjectList)
		if err := c.List(ctx, page, append(options, client.Limit(pageSize), client.Continue(next))...); err != nil {
			return err
		}
		if err := meta.EachListItem(page, visit); err != nil || page.GetContinue() == "" {
			return err
		}
		next = page.GetContinue()
	}
}
