package chaos

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
)

// Dump writes the cluster's objects and EC2's history beside the sandbox's logs.
func (r *Run) Dump(ctx context.Context) error {
	objects, err := r.sb.ControlPlane.Kubectl(ctx, "get", "slots,noderecords,nodes,pods,events", "--all-namespaces", "--output=json")
	var history bytes.Buffer
	for _, change := range r.sb.EC2.Changes(0) {
		err = errors.Join(err, json.NewEncoder(&history).Encode(change))
	}
	return errors.Join(err,
		os.WriteFile(filepath.Join(r.sb.Dir, "logs", "objects.json"), objects, 0o600),
		os.WriteFile(filepath.Join(r.sb.Dir, "logs", "ec2.jsonl"), history.Bytes(), 0o600),
	)
}
