package v1alpha1

import "berth.dev/berth/api"

// Fault says why an address cannot be delivered.
type Fault struct {
	Reason api.Reason `json:"reason"`
	// Message names the cause and, where there is one, the fix.
	Message string `json:"message"`
}

func (f *Fault) Error() string { return string(f.Reason) + ": " + f.Message }
