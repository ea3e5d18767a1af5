package cluster

import (
	"bytes"
	"hash/maphash"
	"sync/atomic"
)

var hashSeed = maphash.MakeSeed()

// marshaler is an API type with a protobuf encoding, which is much quicker to compare than the value.
type marshaler interface{ Marshal() ([]byte, error) }

// recent remembers recent values, so that equal ones share memory. Its size is fixed, and a
// collision costs only the saving. The zero value is ready, and is safe for concurrent use.
type recent[T marshaler] [4096]atomic.Pointer[encoded[T]]

type encoded[T marshaler] struct {
	value    T
	encoding []byte
}

// equal returns a recent value that is equal to its argument, or else the argument. Neither may be changed afterwards.
func (r *recent[T]) equal(value T) T {
	encoding, err := value.Marshal()
	if err != nil {
		return value
	}
	entry := &r[maphash.Bytes(hashSeed, encoding)%uint64(len(r))]
	if other := entry.Load(); other != nil && bytes.Equal(encoding, other.encoding) {
		return other.value
	}
	entry.Store(&encoded[T]{value, encoding})
	return value
}
