(comment) @comment
(string_value) @string
(declaration (property_name) @key)
[(class_name) (id_name)] @member
