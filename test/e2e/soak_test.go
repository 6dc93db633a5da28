package e2e

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"time"

	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"
	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	batchv1 "k8s.io/api/batch/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	elasticapi "sigs.k8s.io/kueue/fork/apis/elastic"
	"sigs.k8s.io/kueue/fork/apis/tekton"
	"sigs.k8s.io/kueue/fork/internal/audit"
	"sigs.k8s.io/kueue/fork/internal/sandbox"
	testingrun "sigs.k8s.io/kueue/fork/pkg/util/testingjobs/pipelinerun"
	utiltestingapi "sigs.k8s.io/kueue/pkg/util/testing/v1beta2"
	testingjob "sigs.k8s.io/kueue/pkg/util/testingjobs/job"
)

var (
	soakSeed     = flag.Uint64("soak.seed", 1, "chooses the soak's load and the order of its faults")
	soakDuration = flag.Duration("soak.duration", 5*time.Minute, "how long the soak adds load and faults")
)

const (
	// soakQuota is that of each of the cohort's two queues.
	soakQuota = 4
	// soakBacklog keeps the end of the soak in sight.
	soakBacklog   = 10
	stepsPerFault = 15
	stepsPerEdit  = 11
	// feedQueue only borrows.
	feedQueue = "feed"
)

// soaker makes the load and the faults. What it did is all that the auditor knows besides Pods and runs.
type soaker struct {
	*namespace
	random *rand.Rand
	// pods has how many Pods each run needs.
	pods map[string]int
	// deleted and cancelled have when that was asked for, by the name of a run or a Job.
	deleted, cancelled map[string]time.Time
	// keys has the supersede key of each run that has one.
	keys map[string]string
	// taskLocks has the runs whose lock is on a task.
	taskLocks map[string]bool
	// meters has one for each life of the API server, because a watch that is broken loses the order of changes.
	meters    []*audit.Meter
	stopMeter func()
	// outages are the times during which no manager ran.
	outages [][2]time.Time
	counts  map[string]int
	// undoEdit is nil while the queues are as they began.
	undoEdit func() error
}

func oneOf[T any](s *soaker, choices ...T) T { return choices[s.random.IntN(len(choices))] }

func (s *soaker) chance(oneIn int) bool { return s.random.IntN(oneIn) == 0 }

func (s *soaker) newRun(name string) client.Object {
	var tasks []*testingrun.TaskWrapper
	for i := range 1 + s.random.IntN(3) {
		next := task("t"+strconv.Itoa(i), oneOf(s, "cpu=500m", "cpu=1", ""))
		if s.pods[name]++; s.chance(4) {
			next = s.throughResolver(next.Name, "remote")
		} else if s.chance(3) {
			next, s.pods[name] = task(next.Name, "cpu=500m").WithMatrix(testingrun.ArrayParam("n", "1", "2", "3")), s.pods[name]+2
		}
		if i > 0 && !s.chance(3) {
			next.After(tasks[s.random.IntN(i)].Name)
		}
		tasks = append(tasks, next)
	}
	run := s.run(name, tasks...).Queue(oneOf(s, queueName, ownerQueue)).Annotation(sandbox.DurationAnnotation, oneOf(s, "1s", "3s", "6s")).
		Reservation(oneOf(s, tekton.LargestTask, tekton.LargestTask, tekton.OnDemand, tekton.AllTasks))
	// This task needs more than its queue has, and all but a little of the cohort's quota.
	if run.Annotations[tekton.ReservationAnnotation] != string(tekton.AllTasks) && s.chance(6) {
		run.Spec.PipelineSpec.Tasks = append(run.Spec.PipelineSpec.Tasks, task("large", "cpu=7").After(tasks[0].Name).PipelineTask)
		s.pods[name]++
	}
	if s.chance(4) {
		run.Finally(task("last", "cpu=500m").Workspace("shared")).ClaimTemplate("shared")
		s.pods[name]++
	}
	if s.chance(2) {
		run.Annotation(tekton.InterruptibleTasksAnnotation, "*")
	}
	if s.chance(4) {
		run.Priority("high")
	}
	if s.chance(4) {
		run.Annotation(tekton.LockAnnotation, oneOf(s, "prod", "repo=2"))
	} else if first := run.Spec.PipelineSpec.Tasks[0].TaskSpec; s.chance(3) && first != nil {
		first.Metadata.Annotations = map[string]string{tekton.LockAnnotation: oneOf(s, "prod", "repo=2")}
		s.taskLocks[name] = true
	}
	if s.chance(5) {
		run.Annotation(tekton.SupersedeAnnotation, oneOf(s, "main", "next")).Annotation(tekton.SupersedeStartedAnnotation, oneOf(s, "Cancel", "CancelWithFinally", "Finish"))
		s.keys[name] = run.Annotations[tekton.SupersedeAnnotation]
	}
	return run.Obj()
}

func (s *soaker) newJob(name string) client.Object {
	job := s.job(name, oneOf[kueue.LocalQueueName](s, queueName, ownerQueue), oneOf[int32](s, 2, 3, 4)).BackoffLimit(100).PodAnnotation(sandbox.DurationAnnotation, "4s")
	if s.chance(2) {
		return job.WorkloadPriorityClass("high").Obj()
	}
	return job.SetAnnotation(elasticapi.PartialPreemptionAnnotation, "true").Obj()
}

// feed keeps small Jobs coming, so that the cohort is never empty by itself. It leaves at most two waiting.
func (s *soaker) feed() {
	_, jobs := s.unfinished()
	if len(slices.DeleteFunc(jobs, func(job *batchv1.Job) bool { return !isFed(job) || !ptr.Deref(job.Spec.Suspend, false) })) < 2 {
		job := testingjob.MakeJob("", s.name).Queue(feedQueue).Request(corev1.ResourceCPU, "1").BackoffLimit(100).PodAnnotation(sandbox.DurationAnnotation, "6s").Obj()
		if job.GenerateName = "feed-"; s.Create(ctx, job) == nil {
			s.counts["Jobs that never stop"]++
		}
	}
}

func isFed(job *batchv1.Job) bool { return job.GenerateName != "" }

// editQueues undoes the last edit, or makes one.
func (s *soaker) editQueues() {
	if undo := s.undoEdit; undo != nil {
		// Kueue's webhook refuses an edit while no manager runs.
		if undo() == nil {
			s.undoEdit = nil
		}
		return
	}
	queue, local := &kueue.ClusterQueue{ObjectMeta: metav1.ObjectMeta{Name: s.name}}, &kueue.LocalQueue{ObjectMeta: s.meta(queueName)}
	point := func(clusterQueue string) func() error {
		return func() error {
			return errors.Join(client.IgnoreNotFound(s.Delete(ctx, local)), s.Create(ctx, utiltestingapi.MakeLocalQueue(queueName, s.name).ClusterQueue(clusterQueue).Obj()))
		}
	}
	set := func(object client.Object, field, value string) func() error {
		return func() error { return s.patch(object, `{"spec":{%q:%q}}`, field, value) }
	}
	edit := oneOf(s,
		[2]func() error{set(queue, "stopPolicy", "Hold"), set(queue, "stopPolicy", "None")},
		[2]func() error{set(queue, "stopPolicy", "HoldAndDrain"), set(queue, "stopPolicy", "None")},
		[2]func() error{set(local, "stopPolicy", "Hold"), set(local, "stopPolicy", "None")},
		[2]func() error{set(queue, "queueingStrategy", "StrictFIFO"), set(queue, "queueingStrategy", "BestEffortFIFO")},
		[2]func() error{point(s.name + "-" + feedQueue), point(s.name)},
	)
	if s.undoEdit = edit[1]; edit[0]() == nil {
		s.counts["queue edits"]++
	}
}

func (s *soaker) unfinished() (runs []*tektonv1.PipelineRun, jobs []*batchv1.Job) {
	ginkgo.GinkgoHelper()
	var runList tektonv1.PipelineRunList
	var jobList batchv1.JobList
	must(s.List(ctx, &runList, client.InNamespace(s.name)))
	must(s.List(ctx, &jobList, client.InNamespace(s.name)))
	for i := range runList.Items {
		if !runList.Items[i].IsDone() {
			runs = append(runs, &runList.Items[i])
		}
	}
	for i := range jobList.Items {
		if jobList.Items[i].Status.CompletionTime == nil {
			jobs = append(jobs, &jobList.Items[i])
		}
	}
	return runs, jobs
}

// step draws the same numbers whatever the cluster's state, so that a seed fixes what is on offer.
func (s *soaker) step(number int) {
	runs, jobs := s.unfinished()
	jobs = slices.DeleteFunc(jobs, isFed)
	newRun, newJob := s.newRun(fmt.Sprintf("run-%d", number)), s.newJob(fmt.Sprintf("job-%d", number))
	pick, choice := s.random.IntN(1000), s.random.IntN(20)
	status := oneOf[tektonv1.PipelineRunSpecStatus](s, tektonv1.PipelineRunSpecStatusCancelled, tektonv1.PipelineRunSpecStatusCancelledRunFinally, tektonv1.PipelineRunSpecStatusStoppedRunFinally)
	propagation := oneOf(s, metav1.DeletePropagationBackground, metav1.DeletePropagationForeground)
	create := func(what string, object client.Object) {
		if s.Create(ctx, object) != nil {
			what = "creations refused while no manager ran"
		}
		s.counts[what]++
	}
	remove := func(object client.Object) {
		if _, again := s.deleted[object.GetName()]; !again {
			s.deleted[object.GetName()] = time.Now()
			must(client.IgnoreNotFound(s.Delete(ctx, object, client.PropagationPolicy(propagation))))
		}
	}
	switch {
	case choice == 0 && len(runs) > 0:
		remove(runs[pick%len(runs)])
	case choice == 1 && len(jobs) > 0 && propagation == metav1.DeletePropagationBackground:
		remove(jobs[pick%len(jobs)])
	case choice == 2 && len(runs) > 0:
		s.cancel(runs[pick%len(runs)], status)
	case len(runs)+len(jobs) >= soakBacklog:
	case choice < 7:
		create("Jobs", newJob)
	default:
		create("runs", newRun)
	}
}

func (s *soaker) cancel(run *tektonv1.PipelineRun, status tektonv1.PipelineRunSpecStatus) {
	ginkgo.GinkgoHelper()
	s.cancelled[run.Name] = time.Now()
	if err := s.patch(run, `{"spec":{"status":%q}}`, status); client.IgnoreNotFound(err) != nil {
		gomega.Expect(err).To(gomega.MatchError(gomega.ContainSubstring("is complete")), "only the run's own end may refuse a cancel")
	}
}

func (s *soaker) startMeter() {
	config, err := s.RESTConfig()
	must(err)
	meterCtx, stop := context.WithCancel(ctx)
	meter, err := audit.Watch(meterCtx, config, s.name)
	s.meters, s.stopMeter = append(s.meters, meter), stop
	must(err)
}

// revive plays the kubelet for a manager that has exited, as one does that loses its lease.
func (s *soaker) revive() {
	must(s.SpawnKueue())
	must(s.SpawnStandby())
}

func (s *soaker) leaderChanges() int {
	var leases coordinationv1.LeaseList
	must(s.List(ctx, &leases, client.InNamespace(kueueSystem)))
	return int(ptr.Deref(leases.Items[0].Spec.LeaseTransitions, 0))
}

func (s *soaker) kill(what string) {
	ginkgo.By("killing " + what)
	s.counts["kills of "+what]++
	const outage = 3 * time.Second
	switch what {
	case "both managers":
		must(s.Stop(sandbox.Kueue))
		must(s.Stop(sandbox.Standby))
		// A write that was under way may still land.
		time.Sleep(outage)
		from := time.Now()
		must(s.Create(ctx, s.newRun(fmt.Sprint("outage-", len(s.outages)))))
		if runs, _ := s.unfinished(); len(runs) > 0 {
			s.cancel(runs[0], tektonv1.PipelineRunSpecStatusCancelled)
		}
		time.Sleep(outage)
		s.outages = append(s.outages, [2]time.Time{from, time.Now()})
	case sandbox.Kueue, sandbox.Standby:
		// One of the two is the leader.
		must(s.Stop(what))
	case sandbox.Tekton:
		must(s.Stop(what))
		time.Sleep(outage)
		must(s.Start(ctx, what))
	case sandbox.APIServer:
		logs := []string{s.Log(sandbox.Kueue), s.Log(sandbox.Standby)}
		for _, log := range logs {
			expectCleanLog(log)
		}
		s.stopMeter()
		must(s.Stop(what))
		time.Sleep(outage)
		must(s.Start(ctx, what))
		s.startMeter()
		excuseRefusals(logs...)
	}
}

var _ = ginkgo.Describe("The soak", soak, func() {
	ginkgo.It("keeps the design's promises, and leaves nothing behind", func() {
		c := startCluster("leaderElection: {leaderElect: true, leaseDuration: 6s, renewDeadline: 5s, retryPeriod: 1s}", false)
		s := &soaker{
			namespace: c.newNamespace(), random: rand.New(rand.NewPCG(*soakSeed, 0)),
			pods: map[string]int{}, deleted: map[string]time.Time{}, cancelled: map[string]time.Time{}, counts: map[string]int{}, keys: map[string]string{}, taskLocks: map[string]bool{},
		}
		quota := fmt.Sprintf("cpu=%d %s=64Gi", soakQuota, corev1.ResourceMemory)
		s.lend(quota, quota)
		s.member(feedQueue, "cpu=0 memory=0")
		s.highPriority()
		// It has room for the cohort's quota, and for only some of the Pods that wait beside that.
		s.limitRange(corev1.LimitRangeItem{DefaultRequest: resources("cpu=0")})
		s.create(&corev1.ResourceQuota{ObjectMeta: s.meta("limit"), Spec: corev1.ResourceQuotaSpec{Hard: resources(fmt.Sprintf("requests.cpu=%d", 2*soakQuota+1))}})
		s.createTask("remote", testingrun.TaskSpec("cpu=1"))
		s.startMeter()
		defer func() { s.stopMeter() }()

		victims := []string{sandbox.Kueue, sandbox.Standby, "both managers", sandbox.Tekton, sandbox.APIServer}
		s.random.Shuffle(len(victims), func(i, j int) { victims[i], victims[j] = victims[j], victims[i] })
		for step, end := 1, time.Now().Add(*soakDuration); time.Now().Before(end); step++ {
			s.revive()
			s.step(step)
			if s.feed(); step%stepsPerEdit == 0 {
				s.editQueues()
			}
			time.Sleep(time.Second)
			if step%stepsPerFault == 0 {
				s.kill(victims[step/stepsPerFault%len(victims)])
			}
		}

		ginkgo.By("letting everything finish")
		gomega.Eventually(func() (names []string) {
			if s.revive(); s.undoEdit != nil {
				s.editQueues()
			}
			runs, jobs := s.unfinished()
			// The small Jobs stop only when every started run has finished.
			if slices.ContainsFunc(runs, func(run *tektonv1.PipelineRun) bool { return !run.IsPending() }) {
				s.feed()
			}
			for _, run := range runs {
				names = append(names, run.Name)
			}
			for _, job := range jobs {
				names = append(names, job.Name)
			}
			return names
		}).WithTimeout(10*time.Minute).WithPolling(time.Second).Should(gomega.BeEmpty(), "promise 4: these never finish")
		s.auditQuota()
		s.auditWork()
		s.auditLocks()
		s.auditOutages()
		s.auditLeftovers()
		expectCleanLog(s.Log(sandbox.Standby))
		s.counts["deletes"], s.counts["cancels"], s.counts["changes of leader"] = len(s.deleted), len(s.cancelled), s.leaderChanges()
		ginkgo.AddReportEntry(fmt.Sprintf("Seed %d: %v", *soakSeed, s.counts))
	})
})
