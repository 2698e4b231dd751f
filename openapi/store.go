package openapi

// Store is one assembler's view of values that several assemblers share. Equal keys name equal values.
type Store[V any] interface {
	// Get returns the value for key. It calls create if no assembler has that value.
	Get(key [32]byte, create func() (V, error)) (V, error)
	// Retain says that the assembler now uses these values and no others.
	Retain(values map[[32]byte]V)
}

func share[V any](store Store[V], key digest, create func() (V, error)) (V, error) {
	if store == nil {
		return create()
	}
	return store.Get(key, create)
}
