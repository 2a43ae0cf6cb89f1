(comment) @comment
[(text) (raw_text) (attribute_value)] @string
(attribute_name) @key
