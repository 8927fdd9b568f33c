package credentials

import (
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// attributeNames are those that Java writes in a principal, and EMAILADDRESS.
var attributeNames = map[string]string{
	"2.5.4.3": "CN", "2.5.4.6": "C", "2.5.4.7": "L", "2.5.4.8": "ST", "2.5.4.9": "STREET", "2.5.4.10": "O", "2.5.4.11": "OU",
	"0.9.2342.19200300.100.1.1": "UID", "0.9.2342.19200300.100.1.25": "DC", "1.2.840.113549.1.9.1": "EMAILADDRESS",
}

var (
	// attribute is NAME=VALUE and the separator after it, with spaces anywhere between.
	attribute = regexp.MustCompile(`(?s)^\s*([A-Za-z]+|[\d.]+)\s*=\s*((?:\\.|[^\\,+])*?)\s*([,+]|$)`)
	escaped   = regexp.MustCompile(`(?s)\\(.)`)
	// special would let a value pose as further attributes, or be trimmed away.
	special = regexp.MustCompile(`[\\,+]|^\s|\s$`)
)

// ParseSubject returns a subject in the one spelling by which subjects are
// compared. It takes names in any case, spaces around the separators, and
// the "User:" of an ACL. Values and their order must match exactly.
func ParseSubject(text string) (string, error) {
	var b strings.Builder
	for rest := strings.TrimPrefix(text, "User:"); ; {
		m := attribute.FindStringSubmatch(rest)
		if m == nil {
			return "", fmt.Errorf("%q is not a subject such as CN=billing,O=Acme; a comma inside a value is written \\,", text)
		}
		writeAttribute(&b, strings.ToUpper(m[1]), escaped.ReplaceAllString(m[2], "$1"))
		if m[3] == "" {
			return b.String(), nil
		}
		b.WriteString(m[3])
		rest = rest[len(m[0]):]
	}
}

// subjectOf spells a certificate's subject as ParseSubject does. pkix.Name
// would reorder the attributes, and so give two subjects one spelling.
func subjectOf(cert *x509.Certificate) (string, error) {
	var names pkix.RDNSequence
	if _, err := asn1.Unmarshal(cert.RawSubject, &names); err != nil {
		return "", fmt.Errorf("the certificate's subject: %w", err)
	}
	var b strings.Builder
	separator := ""
	for _, set := range slices.Backward(names) { // RFC 2253 begins with the last
		for _, a := range set {
			value, ok := a.Value.(string)
			if !ok {
				return "", fmt.Errorf("attribute %v of the certificate's subject is not text", a.Type)
			}
			b.WriteString(separator)
			writeAttribute(&b, a.Type.String(), value)
			separator = "+"
		}
		separator = ","
	}
	return b.String(), nil
}

func writeAttribute(b *strings.Builder, kind, value string) {
	if name, ok := attributeNames[kind]; ok {
		kind = name
	}
	b.WriteString(kind + "=" + special.ReplaceAllString(value, `\$0`))
}
