(jsx_text) @string
(jsx_attribute . (property_identifier) @key)
; A tag in lower case is HTML's, whatever variable has its name.
([(jsx_opening_element name: (identifier) @word) (jsx_closing_element name: (identifier) @word)
  (jsx_self_closing_element name: (identifier) @word)] (#match? @word "^[a-z]"))
