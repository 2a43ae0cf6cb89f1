; inherits: ecmascript jsx
(field_definition property: (_) @field)
