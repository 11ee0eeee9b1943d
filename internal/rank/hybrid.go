package rank

// Vector is an embedding, of length one.
type Vector []float32

// candidates is how many of each ranking are fused.
const candidates = 100

// Hybrid fuses the ranking by words with that by the vectors, one for each document. Ranks are
// fused rather than scores, whose scale differs from model to model.
func (x *Index) Hybrid(query string, asked Vector, vectors []Vector, limit int, admits func(document int) bool) []int {
	const damping = 10
	fused := make([]float32, x.size)
	for _, ranking := range [][]int{
		x.Search(query, max(limit, candidates), admits),
		top(x.size, max(limit, candidates), admits, func(i int) float32 { return asked.dot(vectors[i]) }),
	} {
		for place, document := range ranking {
			fused[document] += 1 / float32(damping+place)
		}
	}
	return top(x.size, limit, admits, func(i int) float32 { return fused[i] })
}

func (v Vector) dot(other Vector) (sum float32) {
	if len(v) != len(other) {
		return 0
	}
	for i, value := range v {
		sum += value * other[i]
	}
	return sum
}
