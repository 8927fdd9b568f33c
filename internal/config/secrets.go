package config

import (
	"regexp"
	"strings"
)

// No key takes a secret, but people write them in all the same, and errors end
// up in logs. So where a secret is likely, a message gives the line and no text.
var (
	// keyMaterial is PEM, PEM in base64 as in a Kubernetes Secret, or PEM's body alone.
	keyMaterial = regexp.MustCompile(`-----(BEGIN|END)|LS0tLS1CRUdJT|(^|\s)M[A-Za-z0-9+/]{59}`)
	secretWord  = regexp.MustCompile(`(?i)passw|passphrase|pwd|secret|token|sasl|jaas`)
)

const hiddenValue = "a value (not shown, in case it is a secret)"

func mayHoldSecret(text string) bool {
	return secretWord.MatchString(text) || keyMaterial.MatchString(text)
}

func inSASL(path string) bool { return strings.HasPrefix(path+".", upstreamSASL+".") }

// explainSecretKey is explainUnknownKey for a name that cannot be shown, such
// as "password:hunter2". It reports false for any other.
func explainSecretKey(section, name string) (meant, message string, _ bool) {
	word := name
	if end := strings.IndexAny(name, ":= "); end >= 0 {
		word = name[:end]
	}
	if !inSASL(section) && !keyMaterial.MatchString(name) && (word == name || !mayHoldSecret(name)) {
		return "", "", false
	}
	message = "unknown key " + place(section) + " (not shown, in case it is a secret); "
	switch sibling := nearest(word, children(section)); {
	case join(section, sibling) == passwordKey && !strings.Contains(fold(word), "file"):
		return passwordKey, "a password does not go in this file; put it in one of its own, and name that as " + passwordKey, true
	case sibling != "":
		return join(section, sibling), message + `did you mean "` + sibling + `: ..."?`, true
	}
	return "", message + "the keys there are " + strings.Join(children(section), ", "), true
}
