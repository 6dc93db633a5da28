// Package pipelinerun queues Tekton PipelineRuns, with one PodSet per pipeline task.
//
// This package reads and writes the API. The packages below it do the rest: settings parses
// annotations, resolve finds Pipelines and Tasks, sizing computes PodSets, and plan decides
// which tasks start and how much quota is kept. keps/4167-tekton-pipelinerun has the design.
package pipelinerun
