package crdgen

import (
	"math"
	"math/rand/v2"
	"strings"

	"k8s.io/utils/ptr"
)

// generator draws names, prose and schemas. Each CRD has its own, so none depends on the others.
type generator struct{ *rand.Rand }

func newGenerator(seed, stream uint64) generator {
	return generator{rand.New(rand.NewPCG(seed, stream))}
}

// word draws from a vocabulary in which a few words are common and short, so that the text
// compresses about as well as English does.
func (g generator) word() string {
	const consonants, vowels, vocabulary = "tnsrldcmpfgb", "eaoiu", 3000
	var word []byte
	for rank := int(math.Pow(vocabulary, g.Float64())) * 37; rank > 0; rank /= len(consonants) * len(vowels) {
		word = append(word, consonants[rank%len(consonants)], vowels[rank/len(consonants)%len(vowels)])
	}
	return string(word)
}

func title(word string) string { return strings.ToUpper(word[:1]) + word[1:] }

func (g generator) name() string { return g.word() + title(g.word()) }

func (g generator) prose(meanWords int) string {
	words := make([]string, 2+int(g.ExpFloat64()*float64(meanWords)))
	for i := range words {
		words[i] = g.word()
	}
	return title(strings.Join(words, " ")) + "."
}

// tree returns an object with about the given number of fields, at most depth levels deep.
func (g generator) tree(fields, depth, meanWords int) schema {
	result := object(properties{})
	for fields > 0 {
		field, used := g.leaf(), 1
		if depth > 1 && fields > 3 && g.IntN(3) == 0 {
			used = 2 + g.IntN(fields/2)
			if field = g.tree(used-1, depth-1, meanWords); g.IntN(2) == 0 {
				field = listOf(field)
			}
		}
		field.Description = g.prose(meanWords)
		name := g.name()
		if _, taken := result.Properties[name]; !taken {
			result.Properties[name] = field
			fields -= used
		}
	}
	return result
}

func (g generator) leaf() schema {
	text := schema{Type: "string"}
	switch g.IntN(16) {
	case 0, 1:
		return schema{Type: "boolean"}
	case 2, 3:
		return schema{Type: "integer", Format: "int64"}
	case 4:
		return listOf(text)
	case 5:
		return mapOf(text)
	case 6:
		text.Enum = append(text.Enum, *literal(`"Required"`), *literal(`"Optional"`))
	case 7:
		return schema{Type: "object", XPreserveUnknownFields: ptr.To(true)}
	}
	return text
}

func (g generator) resource(spec, status properties) schema {
	status["conditions"] = listOf(object(properties{
		"type":               {Type: "string", Description: "The aspect of the object that this condition reports on."},
		"status":             {Type: "string", Description: "Whether the condition holds: True, False or Unknown."},
		"reason":             {Type: "string", Description: "A word for the cause of the last change, meant for programs."},
		"message":            {Type: "string", Description: "A sentence on the cause of the last change, meant for people."},
		"lastTransitionTime": {Type: "string", Format: "date-time", Description: "When the status last changed."},
	}))
	root := object(properties{
		"apiVersion": {Type: "string"},
		"kind":       {Type: "string"},
		"metadata":   {Type: "object"},
		"spec":       object(spec),
		"status":     object(status),
	})
	root.Description = g.prose(15)
	return root
}
