package server

import (
	"berth.dev/berth/allocator"
)

const branchProvider = "branch"

// providers are the names that --allocate takes. By default all of them run.
var providers = allocator.Registry{}
