; inherits: ecmascript
(type_identifier) @name
[(function_signature) (method_signature) (abstract_method_signature) (function_type)
 (call_signature) (construct_signature) (constructor_type) (index_signature)
 (type_alias_declaration) (interface_declaration)] @scope
[(interface_body) (object_type) (enum_body)] @class
[(type_annotation) (decorator)] @use
(required_parameter value: (_) @use)
(optional_parameter value: (_) @use)
(type_parameter name: (_) @declaration)
(index_signature name: (_) @declaration)
(function_signature name: (_) @declaration @outer)
(type_alias_declaration name: (_) @declaration @outer)
(interface_declaration name: (_) @declaration @outer)
(enum_declaration name: (_) @declaration)
(abstract_class_declaration name: (_) @declaration)
(nested_type_identifier name: (_) @member)
(public_field_definition name: (_) @field)
(property_signature name: (_) @field)
(method_signature name: (_) @field @outer)
