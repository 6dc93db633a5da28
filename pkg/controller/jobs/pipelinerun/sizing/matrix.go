package sizing

import (
	"math"
	"slices"
	"strings"

	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
)

// UnknownMatrixCount is the count of a matrix whose size an earlier task's result decides, until that is known.
const UnknownMatrixCount = 8

// podCount returns how many of the task's Pods may run at once. Its params must have been substituted.
func podCount(task *tektonv1.PipelineTask, maxParallel int32) int32 {
	if !task.IsMatrixed() {
		return 1
	}
	var sizeUnknown bool
	for _, param := range task.Matrix.Params {
		value := param.Value
		if value.Type == tektonv1.ParamTypeArray && len(value.ArrayVal) == 0 {
			return 0
		}
		sizeUnknown = sizeUnknown || value.Type != tektonv1.ParamTypeArray || slices.ContainsFunc(value.ArrayVal, expandsToArray)
	}
	switch {
	case sizeUnknown && maxParallel > 0:
		return maxParallel
	case sizeUnknown:
		return UnknownMatrixCount
	case maxParallel == 0:
		maxParallel = math.MaxInt32
	}
	return int32(min(task.Matrix.CountCombinations(), int(maxParallel)))
}

func expandsToArray(element string) bool {
	return strings.HasPrefix(element, "$(") && strings.HasSuffix(element, "[*])")
}
