// Package pipelinerun queues Tekton PipelineRuns, with one PodSet per pipeline task.
//
// This package reads and writes the API. The packages below it do the rest: settings parses
// annotations, resolve finds Pipelines and Tasks, sizing computes PodSets, plan decides which
// tasks start and how much quota is kept, and dispatch decides what a hub does about a run on a worker.
// keps/4167-tekton-pipelinerun has the design.
package pipelinerun
