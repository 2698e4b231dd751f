// Package manifest reads rendered Kubernetes manifests as people save them:
// YAML streams, JSON and Lists, in UTF-8 or UTF-16, with any line ending. An
// error names the file and line, and never quotes a value, which may be secret.
//
// UTF-16 needs a byte order mark. A folder is read at any depth for .yaml, .yml and .json, following links and
// leaving out hidden names. A document with neither apiVersion nor kind is passed over with a note. A List, or a kind
// that the rules read, is recognised in any letter case and with stray spaces, also with a note. An object with no
// namespace counts as being in whichever namespace refers to it.
//
// A run holds one file's text, and a summary of each object, with the names of its fields. It parses a List one item at
// a time, in JSON and in YAML as kubectl writes it. A List in YAML's flow style, or with anchors that cross items,
// is parsed whole, which takes some 25 times its size. A comparison of two renders keeps every object, and names each
// field as a JSON pointer.
package manifest
