[(identifier) (type_identifier) (shorthand_field_identifier)] @name
[(line_comment) (block_comment)] @comment
[(string_literal) (raw_string_literal) (char_literal)] @string
(token_tree) @tokens
(token_tree [(string_literal) (raw_string_literal)] @format)
[(function_item) (function_signature_item) (closure_expression)] @function
[(field_declaration_list) (enum_variant_list)] @class
[(impl_item body: (_) @class @hidden) (trait_item body: (_) @class @hidden)]
[(block) (match_arm) (for_expression) (while_expression) (if_expression) (mod_item)] @scope
(if_expression alternative: (_) @outer)
(function_item name: (_) @declaration @outer)
(function_signature_item name: (_) @declaration @outer)
[(const_item name: (_) @declaration) (static_item name: (_) @declaration)]
(closure_parameters) @declaration
(parameter pattern: (_) @declaration type: (_) @use)
(let_declaration pattern: (_) @declaration @shadow) @after
(let_condition pattern: (_) @declaration @shadow) @after
(for_expression pattern: (_) @declaration value: (_) @after)
(match_pattern) @declaration
(match_pattern condition: (_) @use)
[(scoped_identifier) (type_identifier)] @use
(tuple_struct_pattern type: (_) @use)
([(match_pattern (identifier) @use) (tuple_pattern (identifier) @use) (or_pattern (identifier) @use)
  (tuple_struct_pattern (identifier) @use)] (#match? @use "^[A-Z]"))
(field_identifier) @member
([(scoped_identifier path: (identifier) @word) (scoped_type_identifier path: (identifier) @word)]
 (#match? @word "^[a-z]"))
[(scoped_identifier name: (_) @member) (scoped_type_identifier name: (_) @member)]
(use_declaration) @import
[(use_declaration argument: (scoped_identifier name: (_) @declaration))
 (use_list (identifier) @declaration) (use_list (scoped_identifier name: (_) @declaration))
 (use_as_clause alias: (_) @declaration)]
[(struct_item name: (_) @declaration) (enum_item name: (_) @declaration)
 (trait_item name: (_) @declaration) (type_item name: (_) @declaration)]
[(field_declaration name: (_) @field) (enum_variant name: (_) @field)]
(field_initializer field: (_) @key)
[(label) (lifetime) (attribute_item)] @word
(macro_invocation macro: (_) @word)
([(shorthand_field_initializer) (field_pattern name: (shorthand_field_identifier))] @shorthand
 (#set! renamed "{old}: {new}"))
(parameters) @parameters
(arguments) @arguments
(block (expression_statement [(return_expression) (break_expression) (continue_expression)]) @exit)
