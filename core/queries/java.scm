[(identifier) (type_identifier)] @name
[(line_comment) (block_comment)] @comment
[(string_literal) (character_literal)] @string
[(method_declaration) (constructor_declaration) (lambda_expression)] @function
[(class_body) (interface_body) (enum_body)] @class
[(block) (for_statement) (enhanced_for_statement) (catch_clause) (try_with_resources_statement)
 (switch_block) (switch_rule) (record_declaration)] @scope
[(class_declaration name: (_) @declaration) (interface_declaration name: (_) @declaration)
 (enum_declaration name: (_) @declaration) (enum_constant name: (_) @declaration)]
(record_declaration name: (_) @declaration @outer)
(constructor_declaration name: (_) @outer)
(variable_declarator name: (_) @declaration)
(local_variable_declaration (variable_declarator name: (_) @declaration @after))
[(formal_parameter name: (_) @declaration) (catch_formal_parameter name: (_) @declaration)
 (resource name: (_) @declaration) (lambda_expression parameters: (identifier) @declaration)]
(inferred_parameters) @declaration
(enhanced_for_statement name: (_) @declaration value: (_) @after)
[(instanceof_expression name: (_) @declaration @shadow @after)
 (type_pattern (identifier) @declaration @shadow @after)]
[(import_declaration) (package_declaration)] @import @word
(import_declaration (scoped_identifier name: (_) @declaration))
[(field_access field: (_) @member) (method_invocation name: (_) @member)
 (method_reference (_) (identifier) @member) (scoped_type_identifier (_) (type_identifier) @member)]
(method_declaration name: (_) @field @outer)
(element_value_pair key: (_) @keyword)
[(labeled_statement (identifier) @word) (break_statement) @word (continue_statement) @word]
(formal_parameters) @parameters
(argument_list) @arguments
(block [(return_statement) (throw_statement) (break_statement) (continue_statement)] @exit)
(switch_block_statement_group [(return_statement) (throw_statement) (break_statement)] @exit)
