package webhooks

import (
	"context"
	"maps"
	"reflect"
	"slices"
	"strings"

	admissionv1 "k8s.io/api/admission/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"berth.dev/berth/api"
)

const cniUser = "system:serviceaccount:kube-system:aws-node"

// node is untyped, so that fields newer than Berth's types are guarded too.
type node = map[string]any

// validateNode keeps the CNI, which may write every Node from any node, to its two labels.
func validateNode(_ context.Context, req *request[node]) (verdict, error) {
	if req.Operation != admissionv1.Update || req.UserInfo.Username != cniUser {
		return verdict{}, nil
	}
	before, after := *req.OldObject, *req.Object
	for _, n := range [...]node{before, after} {
		unstructured.RemoveNestedField(n, "metadata", "labels", api.TrunkLabel)
		unstructured.RemoveNestedField(n, "metadata", "labels", api.ENIConfigLabel)
		// The API server's own bookkeeping.
		unstructured.RemoveNestedField(n, "metadata", "managedFields")
		unstructured.RemoveNestedField(n, "metadata", "resourceVersion")
		if labels, _, _ := unstructured.NestedStringMap(n, "metadata", "labels"); labels != nil && len(labels) == 0 {
			unstructured.RemoveNestedField(n, "metadata", "labels")
		}
	}
	if path := firstDifference(before, after); path != nil {
		return deny("the aws-node service account may change only the labels %s and %s of a Node, and this changes %.200q; "+
			"make that change under another identity", api.TrunkLabel, api.ENIConfigLabel, strings.Join(path, ".")), nil
	}
	return verdict{}, nil
}

// firstDifference returns the path of a field that differs, or nil.
func firstDifference(before, after node) []string {
	keys := slices.AppendSeq(slices.Collect(maps.Keys(before)), maps.Keys(after))
	slices.Sort(keys)
	for _, key := range slices.Compact(keys) {
		was, wasObject := before[key].(node)
		is, isObject := after[key].(node)
		if wasObject && isObject {
			if path := firstDifference(was, is); path != nil {
				return append([]string{key}, path...)
			}
		} else if !reflect.DeepEqual(before[key], after[key]) {
			return []string{key}
		}
	}
	return nil
}
