# No callback beyond those that training requires. Add one: +callbacks.NAME._target_=package.Class
{}
