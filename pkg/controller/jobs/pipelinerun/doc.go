// Package pipelinerun queues Tekton PipelineRuns, with one PodSet per pipeline task.
//
// This package has the job, the webhook and the reconciler. One pass of the reconciler goes through these packages:
// observe gathers the run's state, size gives it PodSets, plan decides which tasks start and how much quota is kept,
// apply makes the writes, and report says what the run waits for. On a hub, dispatch decides and multikueue writes.
// keps/4167-tekton-pipelinerun has the design.
package pipelinerun
