[(identifier) (implicit_parameter)] @name
(comment) @comment
[(string_literal) (verbatim_string_literal) (raw_string_literal) (character_literal)
 (interpolated_string_expression) (interpolation_format_clause)] @string
(interpolation) @use
[(method_declaration) (constructor_declaration) (local_function_statement) (lambda_expression)
 (anonymous_method_expression) (operator_declaration) (indexer_declaration)
 (delegate_declaration)] @function
[(class_declaration body: (_) @class) (struct_declaration body: (_) @class)
 (interface_declaration body: (_) @class) (record_declaration body: (_) @class)
 (enum_member_declaration_list) @class]
[(block) (for_statement) (foreach_statement) (using_statement) (catch_clause) (switch_body)
 (switch_expression_arm) (query_expression) (class_declaration) (record_declaration)] @scope
[(method_declaration name: (_) @declaration @outer) (class_declaration name: (_) @declaration @outer)
 (record_declaration name: (_) @declaration @outer)
 (local_function_statement name: (_) @declaration @outer)]
[(variable_declarator name: (_) @declaration) (parameter name: (_) @declaration)
 (parameter_list name: (_) @declaration) (property_declaration name: (_) @declaration)
 (catch_declaration name: (_) @declaration) (declaration_expression name: (_) @declaration)
 (declaration_pattern name: (_) @declaration) (from_clause name: (_) @declaration)
 (let_clause name: (_) @declaration) (foreach_statement left: (_) @declaration)
 (enum_member_declaration name: (_) @declaration) (struct_declaration name: (_) @declaration)
 (interface_declaration name: (_) @declaration) (enum_declaration name: (_) @declaration)]
[(implicit_parameter) (parenthesized_variable_designation)] @declaration
(using_directive) @import @word
[(member_access_expression name: (_) @member) (member_binding_expression name: (_) @member)
 (qualified_name name: (_) @member)]
(type_argument_list) @use
(argument name: (_) @keyword)
(initializer_expression (assignment_expression left: (identifier) @key))
((anonymous_object_creation_expression ["{" ","] . (identifier) @shorthand . ["," "}"])
 (#set! renamed "{old} = {new}"))
(anonymous_object_creation_expression (identifier) @key . "=")
(parameter_list) @parameters
(argument_list) @arguments
(block [(return_statement) (throw_statement) (break_statement) (continue_statement)] @exit)
