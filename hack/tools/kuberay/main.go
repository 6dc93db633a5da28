// Command kuberay runs KubeRay's controllers of RayClusters, RayJobs and RayServices for the sandbox, where Ray itself does not run.
// KubeRay's own command has webhooks that do not compile with Kueue's version of controller-runtime.
package main

import (
	"cmp"
	"context"

	rayv1 "github.com/ray-project/kuberay/ray-operator/apis/ray/v1"
	"github.com/ray-project/kuberay/ray-operator/controllers/ray"
	"github.com/ray-project/kuberay/ray-operator/controllers/ray/utils"
	"github.com/ray-project/kuberay/ray-operator/controllers/ray/utils/dashboardclient"
	raytypes "github.com/ray-project/kuberay/ray-operator/controllers/ray/utils/types"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/client-go/kubernetes/scheme"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/log/zap"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"
)

// statusAnnotation is sandbox.RayStatusAnnotation, which this module cannot import.
const statusAnnotation = "sandbox.kueue.x-k8s.io/ray-status"

// standIn answers for each cluster's dashboard and Serve proxy.
type standIn struct{}

func (standIn) GetDashboardClient(context.Context, ctrl.Manager) func(*rayv1.RayCluster, string) (dashboardclient.RayDashboardClientInterface, error) {
	return func(cluster *rayv1.RayCluster, _ string) (dashboardclient.RayDashboardClientInterface, error) {
		dashboard, status := &utils.FakeRayDashboardClient{}, cmp.Or(cluster.Annotations[statusAnnotation], string(rayv1.JobStatusRunning))
		dashboard.SetMultiApplicationStatuses(map[string]*raytypes.ServeApplicationStatus{utils.DefaultServeAppName: {Status: status}})
		//nolint:unparam // KubeRay fixes the signature.
		dashboard.GetJobInfoMock.Store(new(func(context.Context, string) (*raytypes.RayJobInfo, error) {
			return &raytypes.RayJobInfo{JobStatus: rayv1.JobStatus(status)}, nil
		}))
		return dashboard, nil
	}
}

func (standIn) GetHttpProxyClient(ctrl.Manager) func(string, string, string, int) utils.RayHttpProxyClientInterface {
	return func(string, string, string, int) utils.RayHttpProxyClientInterface {
		return &utils.FakeRayHttpProxyClient{IsHealthy: true}
	}
}

func main() {
	ctrl.SetLogger(zap.New())
	utilruntime.Must(rayv1.AddToScheme(scheme.Scheme))
	mgr, err := ctrl.NewManager(ctrl.GetConfigOrDie(), ctrl.Options{Metrics: metricsserver.Options{BindAddress: "0"}})
	utilruntime.Must(err)
	ctx := ctrl.SetupSignalHandler()
	utilruntime.Must(ray.NewReconciler(ctx, mgr, ray.RayClusterReconcilerOptions{}).SetupWithManager(mgr, 1))
	utilruntime.Must(ray.NewRayJobReconciler(ctx, mgr, ray.RayJobReconcilerOptions{}, standIn{}).SetupWithManager(mgr, 1))
	utilruntime.Must(ray.NewRayServiceReconciler(ctx, mgr, standIn{}).SetupWithManager(mgr, 1))
	utilruntime.Must(mgr.Start(ctx))
}
